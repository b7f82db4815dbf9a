// The steps that move rows. In each, a thread takes one run of one row, and half a warp one block
// of 128 columns.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/matmul/epilogues/gpt_oss.cuh"
#include "kernels/matmul/epilogues/silu.cuh"
#include "kernels/moe/steps.h"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

constexpr int kThreads = 256, kLanesPerBlock = kFp8BlockSize / kRun;

template <class To, class From, int N>
__device__ Vector<To, N> Convert(const Vector<From, N>& from) {
  Vector<To, N> to;
#pragma unroll
  for (int i = 0; i < N; ++i) to.values[i] = To(from.values[i]);
  return to;
}

struct RunGrid {
  int rows, runs_per_row;

  RunGrid(int64_t rows, int64_t cols)
      : rows(rows), runs_per_row(RoundUp(cols, kFp8BlockSize) / kRun) {}

  LaunchShape shape() const {
    return {unsigned(CeilDiv(int64_t{rows} * runs_per_row, kThreads)), kThreads};
  }
  // This thread's row, which may be past the last, and column.
  __device__ int2 Place() const {
    const uint64_t item = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
    return {int(item / runs_per_row), int(item % runs_per_row * kRun)};
  }
};

// Writes a run as a product wants it: quantised if it has scales.
template <class T, bool kVectors>
class ActivationWriter {
 public:
  explicit ActivationWriter(const Activations& to)
      : values_(to.values),
        codes_(to.values),
        scale_(to.scale ? Rows(*to.scale).matrix() : Matrix{}) {}

  // The whole warp calls it. The run goes to row_of(0) .. row_of(copies - 1), unless negative.
  template <class RowOf>
  __device__ void Write(const Run<float>& run, int col, int copies, RowOf row_of) const {
    const Fp8Scale scale(MaxOverLanes<kLanesPerBlock>(AbsMax(run)));
    const auto codes = BitCast<Run<uint8_t>>(scale.Quantize(run));
    for (int i = 0; i < copies; ++i) {
      const int row = row_of(i);
      if (row < 0) continue;
      if (!scale_.data) {
        values_.Store(row, col, Convert<T>(run));
        continue;
      }
      codes_.Store(row, col, codes);
      if (col % kFp8BlockSize == 0) {
        static_cast<float*>(scale_.data)[scale_.Offset(row, col / kFp8BlockSize)] = scale.value();
      }
    }
  }

  // mx_gemm converts every row of a float16 `a`, so those of skipped pairs are given zeros.
  __device__ bool fills_unused_rows() const { return std::is_same_v<T, __half> && !scale_.data; }

 private:
  RowAccess<T, kVectors> values_;
  RowAccess<uint8_t, kVectors> codes_;
  Matrix scale_;
};

template <class T, bool kVectors>
struct GatherParams {
  RunGrid grid;
  RowAccess<T, kVectors> x;
  ActivationWriter<T, kVectors> to;
  const int* rows;
  const int* rows_used;
  int topk;
};

template <class T, bool kVectors>
__global__ void Gather(const __grid_constant__ GatherParams<T, kVectors> p) {
  const int2 place = p.grid.Place();
  const int token = place.x, col = place.y;
  const bool inside = token < p.grid.rows;
  AwaitPreviousKernel();
  const Run<T> run = inside ? p.x.Load(token, col) : Run<T>{};
  p.to.Write(Convert<float>(run), col, inside ? p.topk : 0,
             [&](int j) { return p.rows[token * p.topk + j]; });
  if (!p.to.fills_unused_rows()) return;
  const int used = *p.rows_used;
  p.to.Write({}, col, inside ? p.topk : 0, [&](int j) {
    const int row = token * p.topk + j;
    return row < used ? -1 : row;
  });
}

template <class T, bool kVectors>
struct ActivateParams {
  RunGrid grid;
  RowAccess<T, kVectors> first,
      second;  // The halves of a row, or twice the whole if they alternate.
  ActivationWriter<T, kVectors> to;
  const int* rows_used;
  bool gpt_oss;
  matmul::epilogues::GptOssGate clamped;
};

template <class T, bool kVectors>
__global__ void Activate(const __grid_constant__ ActivateParams<T, kVectors> p) {
  const int2 place = p.grid.Place();
  const int row = place.x, col = place.y;
  AwaitPreviousKernel();
  const bool used = row < *p.rows_used;
  Run<T> runs[2] = {};
  if (used) {
    runs[0] = p.first.Load(row, p.gpt_oss ? 2 * col : col);
    runs[1] = p.second.Load(row, p.gpt_oss ? 2 * col + kRun : col);
  }
  const auto in = Convert<float>(BitCast<Vector<T, 2 * kRun>>(runs));
  Run<float> result;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    result.values[i] = p.gpt_oss ? p.clamped(in.values[2 * i], in.values[2 * i + 1])
                                 : matmul::epilogues::SiluGate()(in.values[i], in.values[kRun + i]);
  }
  const bool written = p.to.fills_unused_rows() ? row < p.grid.rows : used;
  p.to.Write(result, col, written, [&](int) { return row; });
}

template <class T, bool kVectors>
struct CombineParams {
  RunGrid grid;
  RowAccess<T, kVectors> from, out;
  Rows weights;
  const int* rows;
  int topk;
};

template <class T, bool kVectors>
__global__ void Combine(const __grid_constant__ CombineParams<T, kVectors> p) {
  const int2 place = p.grid.Place();
  const int token = place.x, col = place.y;
  AwaitPreviousKernel();
  if (token >= p.grid.rows) return;
  Run<float> sum{};
  for (int j = 0; j < p.topk; ++j) {
    const int row = p.rows[token * p.topk + j];
    if (row < 0) continue;
    const float weight = LoadFloat(p.weights.data(), p.weights.dtype(), p.weights.Offset(token, j));
    const Run<float> run = Convert<float>(p.from.Load(row, col));
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum.values[i] += weight * run.values[i];
  }
  p.out.Store(token, col, Convert<T>(sum));
}

static const int* RowsUsed(const Routing& routing) {
  return static_cast<const int*>(routing.offsets.data) + routing.offsets.shape[0] - 1;
}

// Calls body(T{}, std::bool_constant<vectors>{}).
template <class Body>
static void Specialize(DType dtype, bool vectors, Body body) {
  const auto with = [&](auto type) {
    vectors ? body(type, std::true_type{}) : body(type, std::false_type{});
  };
  dtype == DType::kFloat16 ? with(__half{}) : with(__nv_bfloat16{});
}

void LaunchGather(const MoeArgs& args, const Routing& routing, const Activations& to,
                  Stream stream) {
  NoteKernel("moe", "gather");
  Specialize(args.x.dtype, HasVectorRuns(args.x), [&]<class T, class V>(T, V) {
    const GatherParams<T, V::value> p{{RowCount(args.x), args.x.shape[-1]},
                                      RowAccess<T, V::value>(args.x),
                                      ActivationWriter<T, V::value>(to),
                                      routing.rows,
                                      RowsUsed(routing),
                                      int(args.topk_ids.shape[-1])};
    Launch<Gather<T, V::value>>(p.grid.shape(), p, stream);
  });
}

void LaunchActivate(const MoeArgs& args, const Routing& routing, const TensorView& from,
                    const Activations& to, Stream stream) {
  const bool gpt_oss = args.activation == MoeActivation::kGptOss;
  const int64_t inner = to.values.shape[1];
  TensorView first = from, second = from;
  if (!gpt_oss) {
    first.shape[1] = second.shape[1] = inner;
    second.data = static_cast<char*>(from.data) + inner * SizeOf(from.dtype);
  }
  NoteKernel("moe", "activate");
  Specialize(from.dtype, inner % kRun == 0, [&]<class T, class V>(T, V) {
    const ActivateParams<T, V::value> p{{from.shape[0], inner},
                                        RowAccess<T, V::value>(first),
                                        RowAccess<T, V::value>(second),
                                        ActivationWriter<T, V::value>(to),
                                        RowsUsed(routing),
                                        gpt_oss,
                                        {args.swiglu_alpha, args.swiglu_limit}};
    Launch<Activate<T, V::value>>(p.grid.shape(), p, stream);
  });
}

void LaunchCombine(const MoeArgs& args, const Routing& routing, const TensorView& from,
                   Stream stream) {
  NoteKernel("moe", "combine");
  Specialize(args.out.dtype, HasVectorRuns(args.out), [&]<class T, class V>(T, V) {
    const CombineParams<T, V::value> p{{RowCount(args.out), args.out.shape[-1]},
                                       RowAccess<T, V::value>(from),
                                       RowAccess<T, V::value>(args.out),
                                       Rows(args.topk_weights),
                                       routing.rows,
                                       int(args.topk_ids.shape[-1])};
    Launch<Combine<T, V::value>>(p.grid.shape(), p, stream);
  });
}

}  // namespace warpkiln::moe
