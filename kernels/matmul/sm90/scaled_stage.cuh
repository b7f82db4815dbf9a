// The end of a stage in the FP8 streaming kernels, whose tokens are wgmma's columns.
#pragma once

#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/matmul/sm90/ring.cuh"

namespace warpkiln::matmul {

// Awaits a stage's products, frees the stage, and adds the first `depth` of them to `sum`. A thread
// has the scales of its pairs of tokens, and of its two rows of weights.
template <int kDepth, int kSums>
__device__ __forceinline__ void AddScaledStage(const Ring& ring, int depth,
                                               float (&product)[kDepth][kSums],
                                               const float2 (&a_scale)[kDepth][kSums / 4],
                                               const float (&b_scale)[kDepth][2],
                                               float (&sum)[kSums]) {
#pragma unroll
  for (int d = 0; d < kDepth; ++d) sm90::AwaitProduct(product[d]);
  ring.empty().arrive();
#pragma unroll
  for (int d = 0; d < kDepth; ++d) {
    if (d > 0 && d >= depth) break;
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      const float2 pair = a_scale[d][i / 4];
      sum[i] = fmaf((i % 2 ? pair.y : pair.x) * b_scale[d][i / 2 % 2], product[d][i], sum[i]);
    }
  }
}

}  // namespace warpkiln::matmul
