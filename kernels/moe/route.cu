// A counting sort, in one block.
#include "kernels/common/log.h"
#include "kernels/common/matrix.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/scan.cuh"
#include "kernels/moe/steps.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

constexpr int kThreads = 1024;

struct RouteParams {
  Rows ids;
  int pairs, topk, experts;
  int* offsets;
  int* rows;

  __device__ int ExpertOf(int pair) const {
    const int64_t at = ids.Offset(pair / topk, pair % topk);
    const int64_t id = ids.dtype() == DType::kInt32 ? static_cast<const int*>(ids.data())[at]
                                                    : static_cast<const int64_t*>(ids.data())[at];
    return id >= 0 && id < experts ? id : -1;
  }
};

__global__ void __launch_bounds__(kThreads) Route(const __grid_constant__ RouteParams p) {
  using Scan = BlockScan<kThreads>;
  __shared__ Scan::TempStorage scan;
  __shared__ int next_row[kMaxExperts];
  for (int expert = threadIdx.x; expert < p.experts; expert += kThreads) next_row[expert] = 0;
  __syncthreads();
  AwaitPreviousKernel();

  for (int pair = threadIdx.x; pair < p.pairs; pair += kThreads) {
    if (const int expert = p.ExpertOf(pair); expert >= 0) atomicAdd(next_row + expert, 1);
  }
  __syncthreads();
  for (int first = 0, used = 0; first < p.experts; first += kThreads) {
    const int expert = first + threadIdx.x, count = expert < p.experts ? next_row[expert] : 0;
    int before, total;
    Scan(scan).ExclusiveSum(count, before, total);
    if (expert < p.experts) {
      next_row[expert] = used + before;
      p.offsets[expert] = used + before + count;
    }
    used += total;
    __syncthreads();
  }
  for (int pair = threadIdx.x; pair < p.pairs; pair += kThreads) {
    const int expert = p.ExpertOf(pair);
    p.rows[pair] = expert < 0 ? -1 : atomicAdd(next_row + expert, 1);
  }
}

void LaunchRoute(const MoeArgs& args, const Routing& routing, Stream stream) {
  const RouteParams params{Rows(args.topk_ids),
                           int(args.topk_ids.numel()),
                           int(args.topk_ids.shape[-1]),
                           int(args.w_up.shape[0]),
                           static_cast<int*>(routing.offsets.data),
                           routing.rows};
  NoteKernel("moe", "route");
  Launch<Route>({1, kThreads}, params, stream);
}

}  // namespace warpkiln::moe
