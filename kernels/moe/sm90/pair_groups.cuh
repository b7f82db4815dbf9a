// With few pairs there is no kernel to sort them: each block groups them by expert for itself.
#pragma once

#include "kernels/device/latency.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/moe/sm90/mx_stream_shape.h"

namespace warpkiln::moe {

// A thread for each pair, whose expert is given. The whole block calls it, and gets the number of
// groups, which are alike in every block. `keys` has room for the pairs, rounded up to a Packet.
__device__ __forceinline__ int GroupPairs(int expert, int pairs, int most, uint32_t* keys,
                                          PairGroup* groups) {
  __shared__ int leaders_of_warp[kStreamWarps];
  constexpr uint32_t kSkipped = ~0u;
  const int own = threadIdx.x, warp = own / 32;
  const uint32_t key = expert < 0 ? kSkipped : expert << 16 | own;
  if (own < RoundUp(pairs, 4)) keys[own] = key;
  __syncthreads();

  // In the order of the keys: this pair's place, and the first and the end of its expert's.
  int place = 0, first = 0, end = 0;
#pragma unroll 2
  for (int i = 0; expert >= 0 && i < pairs; i += 4) {
    const Packet others = *reinterpret_cast<const Packet*>(keys + i);
#pragma unroll
    for (const uint32_t other : others.values) {
      place += other < key, first += other < (key & ~0xffff), end += other <= (key | 0xffff);
    }
  }
  const int member = (place - first) & (most - 1);
  const bool leads = expert >= 0 && member == 0;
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
    groups[index].expert = expert, groups[index].count = min(most, end - place);
    groups[index].pairs[0] = own;
    keys[place] = index;
  }
  __syncthreads();
  if (expert >= 0 && !leads) groups[keys[place - member]].pairs[member] = own;
  __syncthreads();
  return total;
}

}  // namespace warpkiln::moe
