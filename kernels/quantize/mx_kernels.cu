// A thread takes half an MX block, or a whole one of NVFP4: two runs of values, and one or two runs
// of codes.
#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/device/grid.cuh"
#include "kernels/quantize/mx_codes.cuh"
#include "kernels/quantize/mx_launch.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/launch.h"

#ifndef __CUDACC__
#include "kernels/quantize/e2m1_amd.cuh"
#endif

namespace warpkiln {

constexpr int kMxThreads = 256, kHalfBlock = 2 * kRun;

template <class T, bool kVectors>
struct MxParams {
  RowAccess<T, kVectors> values;
  RowAccess<uint8_t, kVectors> codes;
  Rows scale;  // With null data if there is none.
  int rows, halves_per_row;
  MxFormat format;
  UsedRows used;
  const float* global_scale = nullptr;

  MxParams(const TensorView& values, const TensorView& codes, const TensorView& scale,
           MxFormat format)
      : values(values),
        codes(codes),
        scale(scale),
        rows(RowCount(values)),
        halves_per_row(values.shape[-1] / kHalfBlock),
        format(format) {}

  LaunchShape shape(Device device) const {
    const int blocks = CeilDiv(int64_t{rows} * halves_per_row, kMxThreads);
    const bool brief = blocks <= FactsOf(device).sm_count;
    return {.grid = unsigned(blocks), .threads = kMxThreads, .bridges = brief};
  }

  // This thread's row and first column.
  __device__ int2 Place() const {
    const uint64_t item = uint64_t{blockIdx.x} * kMxThreads + threadIdx.x;
    return {int(item / halves_per_row), int(item % halves_per_row * kHalfBlock)};
  }

  __device__ uint8_t& Scale(int row, int col) const {
    return static_cast<uint8_t*>(scale.data())[scale.Offset(row, col / BlockSizeOf(format))];
  }
  __device__ float GlobalScale() const { return global_scale ? *global_scale : 1; }
};

static __device__ __forceinline__ uint8_t Nvfp4Scale(float amax, float global_scale) {
  const float quotient = amax / __fmul_rn(6, global_scale);
  const float ideal = quotient == 0 ? 1 : fmaxf(quotient, 0x1p-9f);
  return isfinite(amax) ? __nv_cvt_float2_to_fp8x2({ideal, 0}, __NV_SATFINITE, __NV_E4M3) : 0x7f;
}

// 16 values as e2m1.
template <class Scaled>
static __device__ __forceinline__ Run<uint8_t> PackE2M1(Scaled scaled) {
  Vector<uint32_t, 2> words{};
#ifdef __CUDACC__
#pragma unroll
  for (int i = 0; i < kHalfBlock; ++i) {
    words.values[i / kRun] |= EncodeE2M1(scaled(i / kRun, i % kRun)) << i % kRun * 4;
  }
#else
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    words.values[run] = amd::EncodeE2M1Word([&](int i) { return scaled(run, i); });
  }
#endif
  return BitCast<Run<uint8_t>>(words);
}

template <class T, bool kVectors>
__global__ __launch_bounds__(kMxThreads) void QuantizeMxKernel(
    const __grid_constant__ MxParams<T, kVectors> p) {
  const auto [row, col] = p.Place();
  AwaitPreviousKernel();

  float values[2][kRun];
  uint32_t amax = 0;  // As integers, magnitudes keep their order and a NaN is the largest.
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    ToFloats(p.values.Load(min(row, p.rows - 1), col + run * kRun), values[run]);
#pragma unroll
    for (float value : values[run]) amax = max(amax, __float_as_uint(value) & 0x7fffffff);
  }
  if (p.format == MxFormat::kNvfp4) {
    if (row >= p.rows) return;
    const uint32_t scale = p.Scale(row, col) = Nvfp4Scale(__uint_as_float(amax), p.GlobalScale());
    const float step = __fmul_rn(DecodeE4M3(scale), p.GlobalScale());
    // The addition makes a quotient of -0 positive, as ModelOpt has it.
    const auto scaled = [&](int run, int i) { return step > 0 ? values[run][i] / step + 0.f : 0; };
    return p.codes.Store(row, col / 2, PackE2M1(scaled));
  }
  const uint32_t scale = MxScale(max(amax, __shfl_xor_sync(~0u, amax, 1)), p.format);
  if (row >= p.rows) return;
  if (col % kMxBlockSize == 0) p.Scale(row, col) = scale;

  const float inverse = __uint_as_float((2 * kUnitScale - scale) << 23);
  const auto scaled = [&](int run, int i) {
    return scale == kNanScale ? 0 : values[run][i] * inverse;
  };
  if (p.format == MxFormat::kE2M1) return p.codes.Store(row, col / 2, PackE2M1(scaled));
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    Vector<uint16_t, kRun / 2> pairs;
#pragma unroll
    for (int i = 0; i < kRun; i += 2) {
      pairs.values[i / 2] =
          __nv_cvt_float2_to_fp8x2({scaled(run, i), scaled(run, i + 1)}, __NV_SATFINITE,
                                   p.format == MxFormat::kE4M3 ? __NV_E4M3 : __NV_E5M2);
    }
    p.codes.Store(row, col + run * kRun, BitCast<Run<uint8_t>>(pairs));
  }
}

template <class T, bool kVectors>
__global__ __launch_bounds__(kMxThreads) void DequantizeMxKernel(
    const __grid_constant__ MxParams<T, kVectors> p) {
  const auto [row, col] = p.Place();
  AwaitPreviousKernel();
  if (row >= p.rows || p.used.HasNone(row, row)) return;

  const float scale = p.scale.data() ? DecodeScale(p.Scale(row, col), p.format) : 1;
  const float global_scale = p.GlobalScale();
  float values[kHalfBlock];
  if (ValuesPerByte(p.format) == 2) {
    const auto words = BitCast<Vector<uint32_t, 2>>(p.codes.Load(row, col / 2));
#pragma unroll
    for (int i = 0; i < kHalfBlock; ++i) {
#ifdef __CUDACC__
      values[i] = DecodeE2M1(words.values[i / kRun] >> i % kRun * 4);
#else
      values[i] = amd::DecodeE2M1Word(words.values[i / kRun]).values[i % kRun];
#endif
    }
  } else {
    const Run<uint8_t> runs[] = {p.codes.Load(row, col), p.codes.Load(row, col + kRun)};
    const auto pairs = BitCast<Vector<uint16_t, kRun>>(runs);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float2 pair = DecodeFp8Pair(pairs.values[i], p.format);
      values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
    }
  }
#pragma unroll
  for (int first = 0; first < kHalfBlock; first += kRun) {
    Run<T> run;
#pragma unroll
    for (int i = 0; i < kRun; ++i) run.values[i] = T(values[first + i] * scale * global_scale);
    p.values.Store(row, col + first, run);
  }
}

// Calls body(params) with the MxParams that suit these tensors.
template <class Body>
static void WithParams(const TensorView& values, const TensorView& codes, const TensorView& scale,
                       const auto& args, Body body) {
  const bool vectors = HasVectorRuns(values) && HasVectorRuns(codes);
  const auto with = [&](auto p) {
    if (args.global_scale) p.global_scale = static_cast<const float*>(args.global_scale->data);
    body(p);
  };
  WithFloatType(values.dtype, [&]<class T>(T) {
    vectors ? with(MxParams<T, true>(values, codes, scale, args.format))
            : with(MxParams<T, false>(values, codes, scale, args.format));
  });
}

void LaunchQuantizeMx(const QuantizeMxArgs& args, Stream stream) {
  NoteKernel(args.format == MxFormat::kNvfp4 ? "quantize_nvfp4" : "quantize_mx",
             NameOf(args.format));
  WithParams(args.x, args.data, args.scale, args,
             [&]<class T, bool kVectors>(const MxParams<T, kVectors>& p) {
               Launch<QuantizeMxKernel<T, kVectors>>(p.shape(args.data.device), p, stream);
             });
}

void LaunchDequantizeMx(const DequantizeMxArgs& args, Stream stream, UsedRows used) {
  NoteKernel(args.format == MxFormat::kNvfp4 ? "dequantize_nvfp4" : "dequantize_mx",
             NameOf(args.format));
  const TensorView none = TensorView::Contiguous(nullptr, DType::kUInt8, {1});
  WithParams(args.out, args.data, args.scale.value_or(none), args,
             [&]<class T, bool kVectors>(MxParams<T, kVectors> p) {
               p.used = used;
               Launch<DequantizeMxKernel<T, kVectors>>(p.shape(args.data.device), p, stream);
             });
}

}  // namespace warpkiln
