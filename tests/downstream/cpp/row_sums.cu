// A kernel of this repository's own, made of warpkiln's barriers, copies and launcher.
#include "cpp/row_sums.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/device/sm90/bulk.cuh"
#include "kernels/runtime/launch.h"

namespace downstream {

namespace sm90 = warpkiln::sm90;

struct Params {
  const float* x;
  float* sums;
};

static __global__ void SumRow(Params params) {
  __shared__ alignas(16) float row[kColumns];
  __shared__ uint64_t barrier_word;
  auto& loaded = reinterpret_cast<sm90::Barrier&>(barrier_word);
  if (threadIdx.x == 0) loaded.init(1);
  sm90::PublishBarriers(/*clustered=*/false);
  warpkiln::AwaitPreviousKernel();
  if (threadIdx.x == 0) {
    loaded.arrive_and_expect_tx(sizeof(row));
    sm90::LoadBytes(params.x + size_t{blockIdx.x} * kColumns, sizeof(row), row, loaded);
  }
  loaded.wait(0);
  float sum = 0;
  for (int i = threadIdx.x; i < kColumns; i += 32) sum += row[i];
  sum = warpkiln::SumOverLanes(sum, 32);
  if (threadIdx.x == 0) params.sums[blockIdx.x] = sum;
}

void RowSums(const float* x, float* sums, int rows, warpkiln::Stream stream) {
  warpkiln::Launch<SumRow>({.grid = dim3(rows), .threads = 32}, Params{x, sums}, stream);
}

}  // namespace downstream
