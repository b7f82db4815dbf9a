// A thread takes one run of one row.
#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/device/grid.cuh"
#include "kernels/matmul/split_float16.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul {

template <bool kVectors>
struct SplitParams {
  RowAccess<__half, kVectors> x;
  uint4* planes;
  int64_t runs;
  int runs_per_row;
  UsedRows used;
};

template <bool kVectors>
__global__ void SplitFloat16(const __grid_constant__ SplitParams<kVectors> p) {
  const int64_t run = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int row = run / p.runs_per_row, col = run % p.runs_per_row * kRun;
  AwaitPreviousKernel();
  if (run >= p.runs || p.used.HasNone(row, row)) return;

  float values[kRun];
  ToFloats(p.x.Load(row, col), values);
  Run<__nv_bfloat16> leading, rest;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    leading.values[i] = __float2bfloat16_rz(values[i]);
    rest.values[i] = isfinite(values[i]) ? values[i] - float(leading.values[i]) : 0;
  }
  p.planes[run] = BitCast<uint4>(leading);
  p.planes[p.runs + run] = BitCast<uint4>(rest);
}

template <bool kVectors>
static void LaunchSplit(const TensorView& x, void* planes, UsedRows used, Stream stream) {
  constexpr int kThreads = 256;
  const SplitParams<kVectors> p{RowAccess<__half, kVectors>(x), static_cast<uint4*>(planes),
                                x.numel() / kRun, int(x.shape[-1] / kRun), used};
  const unsigned blocks = CeilDiv(p.runs, kThreads);
  const bool brief = int(blocks) <= FactsOf(x.device).sm_count;
  Launch<SplitFloat16<kVectors>>({.grid = blocks, .threads = kThreads, .bridges = brief}, p,
                                 stream);
}

void LaunchSplitFloat16(const TensorView& x, void* planes, UsedRows used, Stream stream) {
  NoteKernel("mx_gemm", "split_float16");
  HasVectorRuns(x) ? LaunchSplit<true>(x, planes, used, stream)
                   : LaunchSplit<false>(x, planes, used, stream);
}

}  // namespace warpkiln::matmul
