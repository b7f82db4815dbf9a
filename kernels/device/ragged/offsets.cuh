// Sequences of different lengths, stored one after another and described by their offsets.
#pragma once

#include "kernels/common/strided.h"
#include "kernels/device/fetch.cuh"
#include "kernels/device/lanes.cuh"

namespace warpkiln {

// Consecutive tokens, as x indexes them.
struct Tokens {
  uint32_t first, count;
};

// Offset `i`, clamped to the `tokens` that there are.
__device__ __forceinline__ uint32_t BoundOffset(const Strided<1>& offsets, uint32_t i,
                                                uint32_t tokens) {
  const int64_t value = LoadInteger(offsets.At(i), offsets.dtype);
  return value < 0 ? 0 : value < tokens ? uint32_t(value) : tokens;
}

// A running maximum makes any offsets rise, so that no two sequences share a token. That reads all
// the earlier offsets, unless they are known to rise. 32 lanes call it with the same sequence.
__device__ __forceinline__ Tokens TokensOf(const Strided<1>& offsets, uint32_t sequence,
                                           uint32_t tokens, bool known_to_rise = false) {
  const uint32_t end = BoundOffset(offsets, sequence + 1, tokens);
  uint32_t first = 0;
  const uint32_t start = known_to_rise ? sequence : 0;
#pragma unroll 2
  for (uint32_t i = start + threadIdx.x % kMaxLanes; i <= sequence; i += kMaxLanes) {
    first = max(first, BoundOffset(offsets, i, tokens));
  }
  first = MaxOverLanes(first, kMaxLanes);
  return {first, max(end, first) - first};
}

}  // namespace warpkiln
