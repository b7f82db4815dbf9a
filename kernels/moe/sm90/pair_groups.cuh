// With few pairs there is nothing to sort: each block groups them by expert for itself.
#pragma once

#include "kernels/device/sm90/barrier.cuh"
#include "kernels/moe/choices.cuh"
#include "kernels/moe/sm90/stream_shape.h"

namespace warpkiln::moe {

// A thread for each pair, whose expert is given. The whole block calls it, and gets the number of
// groups. They come in the order of their first pairs, and so alike in every block.
__device__ __forceinline__ int GroupPairs(int expert, int pairs, int most, int* experts,
                                          PairGroup* groups) {
  __shared__ int leaders_of_warp[kStreamWarps];
  const int own = threadIdx.x, warp = own / 32;
  if (own < pairs) experts[own] = expert;
  __syncthreads();
  int rank = 0;
  if (expert >= 0) {
#pragma unroll 4
    for (int pair = 0; pair < own; ++pair) rank += experts[pair] == expert;
  }
  const bool leads = expert >= 0 && (rank & (most - 1)) == 0;
  const uint32_t leaders = __ballot_sync(~0u, leads);
  if (own % 32 == 0) leaders_of_warp[warp] = __popc(leaders);
  __syncthreads();
  int index = __popc(leaders & ((1u << own % 32) - 1)), total = 0;
#pragma unroll
  for (int i = 0; i < kStreamWarps; ++i) {
    if (i == warp) index += total;
    total += leaders_of_warp[i];
  }
  if (leads) {
    PairGroup& group = groups[index];
    int count = 0;
#pragma unroll 4
    for (int pair = own; pair < pairs; ++pair) {
      if (experts[pair] != expert || count == most) continue;
      group.pairs[count++] = pair;
    }
    group.expert = expert, group.count = count;
  }
  __syncthreads();
  return total;
}

}  // namespace warpkiln::moe
