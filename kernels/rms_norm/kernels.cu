// In both kernels eight lanes cover 128 columns of a group, with two runs of eight each, and the
// squares are summed in the same order. So neither the layout nor the other rows change a bit.
#include <algorithm>
#include <bit>

#include "kernels/common/math.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/rms_norm/factor.cuh"
#include "kernels/rms_norm/launch.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::rms_norm {
namespace {

constexpr int kRun = kShare / 2, kHalf = kBlock / 2, kBlockLanes = kBlock / kShare;

// The first of a thread's columns, and the offset from there of each of them.
constexpr uint32_t FirstColumn(uint32_t lane) {
  return lane / kBlockLanes * kBlock + lane % kBlockLanes * kRun;
}
constexpr uint32_t ColumnOffset(int i) { return i / kRun * kHalf + i % kRun; }

// Combines over aligned groups of `lanes` threads, or over the CTA if that is more than a warp.
// Zero is neutral. `exchange` must not be used again before the next barrier.
template <class Combine>
__device__ __forceinline__ float Reduce(float value, uint32_t lanes, float* exchange,
                                        Combine combine) {
#pragma unroll
  for (uint32_t mask = 1; mask < 32; mask *= 2) {
    const float other = ExchangeLanes(value, mask);
    if (mask < kBlockLanes || mask < lanes) value = combine(value, other);
  }
  if (lanes <= 32) return value;
  if (threadIdx.x % 32 == 0) exchange[threadIdx.x / 32] = value;
  __syncthreads();
  value = 0;
#pragma unroll 4
  for (uint32_t warp = 0; warp < lanes / 32; ++warp) value = combine(value, exchange[warp]);
  return value;
}

__device__ __forceinline__ float Sum(float value, uint32_t lanes, float* exchange) {
  return Reduce(value, lanes, exchange, [](float x, float y) { return x + y; });
}

__device__ __forceinline__ float Greatest(float value, uint32_t lanes, float* exchange) {
  return Reduce(value, lanes, exchange, [](float x, float y) { return MaxOrNan(x, y); });
}

struct ResidentParams {
  int lanes_shift;  // From a thread to its unit in the CTA.
  uint32_t block_units;
  uint32_t ahead;  // From a unit to the one that it prefetches.
  ResidentOperands op;
};

// A thread's columns of one unit, as words. Left as 16-bit values, the compiler would take each
// load apart at once, and so wait for it before it starts the next.
template <int kValueBytes>
struct Share {
  using Run = Vector<uint32_t, kRun * kValueBytes / 4>;
  using Words = Vector<uint32_t, kShare * kValueBytes / 4>;

  char* first;
  bool has_first, has_second;

  __device__ Words Load() const {
    Run runs[2] = {};
    if (has_first) runs[0] = *reinterpret_cast<const Run*>(first);
    if (has_second) runs[1] = *reinterpret_cast<const Run*>(first + kHalf * kValueBytes);
    return BitCast<Words>(runs);
  }

  __device__ void Store(const Words& words) const {
    const auto runs = BitCast<Vector<Run, 2>>(words);
    if (has_first) *reinterpret_cast<Run*>(first) = runs.values[0];
    if (has_second) *reinterpret_cast<Run*>(first + kHalf * kValueBytes) = runs.values[1];
  }
};

template <class T>
__device__ __forceinline__ Share<2>::Words Pack(const float (&values)[kShare]) {
  Share<2>::Words words;
#pragma unroll
  for (int i = 0; i < kShare / 2; ++i)
    words.values[i] = PackPair<T>(values[2 * i], values[2 * i + 1]);
  return words;
}

// Reads its group once, into registers. Without `other` it needs fewer, so more CTAs fit an SM.
template <class T, bool kQuantizes, bool kHasOther>
__global__ void __launch_bounds__(kMaxThreads) Resident(const __grid_constant__ ResidentParams p) {
  __shared__ float exchange[2][kMaxThreads / 32];
  AdmitNextKernel();
  const ResidentOperands& op = p.op;
  const Group& group = op.group;
  const uint32_t local = threadIdx.x >> p.lanes_shift, lane = threadIdx.x - local * group.lanes;
  const uint32_t unit = blockIdx.x * p.block_units + local, col = FirstColumn(lane);
  const Divisor::Result place = op.inner.Divide(unit);
  const uint32_t end = unit < op.units ? group.size : 0;
  const auto share = [&]<class Value>(const Strided<3>& tensor, Value) {
    return Share<sizeof(Value)>{
        Early(tensor.At(place.quotient, place.remainder) + col * sizeof(Value)),
        tensor && col < end, tensor && col + kHalf < end};
  };
  const auto x = share(op.x, T{}), other = share(op.other, T{}), weight = share(op.weight, T{});
  const auto out = share(op.out, std::conditional_t<kQuantizes, uint8_t, T>{});
  const bool wide_weight = op.weight.dtype == DType::kFloat32;
  if (op.weight && lane == 0 && unit < op.inner.value() && (unit == 0 || op.weight.strides[1])) {
    PrefetchBytes(op.weight.At(0, unit), group.size * (wide_weight ? 4 : 2));
  }
  AwaitPreviousKernelOnly();

  auto words = x.Load();
  const auto others = kHasOther ? other.Load() : Share<2>::Words{};
  const auto weights = wide_weight ? Share<2>::Words{} : weight.Load();
  // Few CTAs of wide rows fit an SM, and with only `x` they have too few bytes in flight.
  if (!kHasOther && lane == 0 && unit + p.ahead < op.units) {
    const Divisor::Result later = op.inner.Divide(unit + p.ahead);
    PrefetchBytes(op.x.At(later.quotient, later.remainder), group.size * sizeof(T));
  }
  float values[kShare];
  if (kHasOther && op.adds) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) values[i] = ValueOf<T>(words, i) + ValueOf<T>(others, i);
    other.Store(words = Pack<T>(values));
  }
#pragma unroll
  for (int i = 0; i < kShare; ++i) values[i] = ValueOf<T>(words, i);
  if (kHasOther && !op.adds) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) values[i] *= Silu(ValueOf<T>(others, i));
  }

  float squares = 0;
#pragma unroll
  for (const float value : values) squares = fmaf(value, value, squares);
  squares = Sum(squares, group.lanes, exchange[0]);
  const float factor = RmsFactor(squares, group.inverse_size, group.eps);
#pragma unroll
  for (float& value : values) value *= factor;
  if (!wide_weight) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) values[i] *= ValueOf<T>(weights, i);
  } else if (op.weight) {
    // Loaded only now, so that the usual case needs no registers for it.
    const auto wide = share(op.weight, float{}).Load();
#pragma unroll
    for (int i = 0; i < kShare; ++i) values[i] *= __uint_as_float(wide.values[i]);
  }

  words = Pack<T>(values);
  if constexpr (kQuantizes) {
    const float amax = AbsMax(BitCast<Vector<T, kShare>>(words));
    const Fp8Scale scale(group.scale_per_row ? Greatest(amax, group.lanes, exchange[1])
                                             : MaxOverLanes<kBlockLanes>(amax));
    Vector<float, kShare> rounded;
#pragma unroll
    for (int i = 0; i < kShare; ++i) rounded.values[i] = ValueOf<T>(words, i);
    out.Store(BitCast<Share<1>::Words>(scale.Quantize(rounded)));
    if (col < end && (group.scale_per_row ? lane : lane % kBlockLanes) == 0) {
      *reinterpret_cast<float*>(op.scale.At(place.quotient, place.remainder, col / kBlock)) =
          scale.value();
    }
  } else {
    out.Store(words);
  }
}

// One row of a tensor of any dtype and strides.
struct Line {
  __device__ Line(const Matrix& matrix, int64_t offset)
      : data(matrix.data), first(offset), stride(matrix.col_stride), dtype(matrix.dtype) {}
  __device__ Line(const Rows& rows) : Line(rows.matrix(), rows.Offset(blockIdx.x, 0)) {}

  __device__ int64_t At(uint32_t col) const { return first + col * stride; }
  __device__ float Load(uint32_t col) const { return LoadFloat(data, dtype, At(col)); }
  __device__ void Store(uint32_t col, float value) const {
    StoreFloat(data, dtype, At(col), value);
  }

  void* data;
  int64_t first, stride;
  DType dtype;
};

// A CTA takes a row of any length, and reads it again for each step.
__global__ void __launch_bounds__(kMaxThreads) General(const __grid_constant__ GeneralOperands op) {
  __shared__ float exchange[kMaxThreads / 32];
  float* const factors = DynamicShared<float>();
  const Line x(op.x), residual(op.residual), gate(op.gate), out(op.out), scales(op.scale);
  const Line weight(op.weight, 0);
  AwaitPreviousKernel();

  const auto input = [&](uint32_t col) {
    const float value = residual.data ? residual.Load(col) : x.Load(col);
    return gate.data ? value * Silu(gate.Load(col)) : value;
  };
  for (uint32_t group = 0; group < op.groups; ++group) {
    float squares = 0;
    for (uint32_t first = FirstColumn(threadIdx.x); first < op.group.size;
         first += blockDim.x * kShare) {
#pragma unroll 1
      for (int i = 0; i < kShare && first + ColumnOffset(i) < op.group.size; ++i) {
        const uint32_t col = group * op.group.size + first + ColumnOffset(i);
        if (residual.data) residual.Store(col, x.Load(col) + residual.Load(col));
        const float value = input(col);
        squares = fmaf(value, value, squares);
      }
    }
    squares = Sum(squares, blockDim.x, exchange);
    if (threadIdx.x == 0) factors[group] = RmsFactor(squares, op.group.inverse_size, op.group.eps);
    __syncthreads();
  }

  const auto output = [&](uint32_t col) {
    const float value = input(col) * factors[col / op.group.size];
    return weight.data ? value * weight.Load(col) : value;
  };
  if (!scales.data) {
    for (uint32_t col = threadIdx.x; col < op.cols; col += blockDim.x) out.Store(col, output(col));
    return;
  }

  const auto rounded = [&](uint32_t col) {
    float value = output(col);
    WithFloatType(x.dtype, [&]<class T>(T) { value = float(T(value)); });
    return value;
  };
  // The threads that share a scale take the columns from `first` to `end`.
  const uint32_t lanes = op.group.scale_per_row ? blockDim.x : 32, lane = threadIdx.x % lanes;
  const uint32_t width = op.group.scale_per_row ? op.cols : kBlock;
  for (uint32_t start = 0; start < op.cols; start += blockDim.x / lanes * width) {
    const uint32_t first = start + threadIdx.x / lanes * width, end = min(first + width, op.cols);
    float amax = 0;
#pragma unroll 1
    for (uint32_t col = first + lane; col < end; col += lanes) {
      amax = MaxOrNan(amax, fabsf(rounded(col)));
    }
    const Fp8Scale scale(Greatest(amax, lanes, exchange));
#pragma unroll 1
    for (uint32_t col = first + lane; col < end; col += lanes) {
      const auto codes = scale.Quantize(Vector<float, 2>{{rounded(col), 0}});
      static_cast<uint8_t*>(out.data)[out.At(col)] = uint8_t(codes.values[0]);
    }
    if (lane == 0 && first < end) scales.Store(first / width, scale.value());
  }
}

}  // namespace

void LaunchResident(const ResidentOperands& op, Stream stream) {
  const uint32_t lanes = op.group.lanes, threads = lanes <= 32 ? 128 : lanes;
  constexpr uint32_t kAheadBytes = 4 << 20;  // Half or twice as much is a few percent slower.
  const uint32_t ahead = lanes > 128 ? kAheadBytes / (2 * op.group.size) : op.units;
  const ResidentParams p{lanes <= 32 ? std::countr_zero(lanes) : 31, threads / lanes, ahead, op};
  const uint32_t blocks = CeilDiv(op.units, p.block_units);
  const LaunchShape shape{.grid = blocks, .threads = int(threads), .bridges = blocks <= 1024};
  const auto launch = [&]<class T>(T) {
    if (op.other) {
      return op.scale ? Launch<Resident<T, true, true>>(shape, p, stream)
                      : Launch<Resident<T, false, true>>(shape, p, stream);
    }
    op.scale ? Launch<Resident<T, true, false>>(shape, p, stream)
             : Launch<Resident<T, false, false>>(shape, p, stream);
  };
  op.x.dtype == DType::kFloat16 ? launch(__half{}) : launch(__nv_bfloat16{});
}

void LaunchGeneral(const GeneralOperands& op, Stream stream) {
  const int threads = std::clamp<uint32_t>(op.group.lanes, 64, kMaxThreads);
  Launch<General>({op.rows, threads, int(op.groups * sizeof(float))}, op, stream);
}

}  // namespace warpkiln::rms_norm
