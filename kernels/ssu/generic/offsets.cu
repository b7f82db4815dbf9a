// The running maximum of cu_seqlens, once for a large batch. Each block of the kernel that follows
// would otherwise find it for itself, which is quadratic in the batch.
#include "kernels/device/grid.cuh"
#include "kernels/device/ragged/offsets.cuh"
#include "kernels/device/scan.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/ssu/launch.h"

namespace warpkiln::ssu {
namespace {

constexpr int kThreads = 1024;

struct Params {
  Strided<1> offsets;
  uint32_t count, tokens;
  int* rising;
};

__global__ void __launch_bounds__(kThreads) RunningMaximum(const __grid_constant__ Params params) {
  __shared__ BlockScan<kThreads>::TempStorage storage;
  const uint32_t each = CeilDiv(params.count, kThreads), first = threadIdx.x * each;
  const uint32_t end = min(first + each, params.count);
  const auto offset = [&](uint32_t i) {
    return int(BoundOffset(params.offsets, i, params.tokens));
  };
  AwaitPreviousKernel();

  int own = 0, before, total;
#pragma unroll 4
  for (uint32_t i = first; i < end; ++i) own = max(own, offset(i));
  const auto larger = [](int x, int y) { return max(x, y); };
  BlockScan<kThreads>(storage).ExclusiveScan(own, before, 0, larger, total);
  for (uint32_t i = first; i < end; ++i) params.rising[i] = before = max(before, offset(i));
}

}  // namespace

void MakeOffsetsRise(Operands& op, void* workspace, Stream stream) {
  const Params params{op.cu_seqlens, op.sequences + 1, op.tokens, static_cast<int*>(workspace)};
  Launch<RunningMaximum>({1, kThreads}, params, stream);
  op.cu_seqlens = {static_cast<char*>(workspace), {sizeof(int)}, DType::kInt32};
  op.offsets_rise = true;
}

}  // namespace warpkiln::ssu
