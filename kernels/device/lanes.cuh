// Exchanges among at most 32 neighbouring threads, which every vendor's warp or wave holds.
#pragma once

#include <cstdint>

namespace warpkiln {

inline constexpr int kMaxLanes = 32;

// The value of the thread whose index differs by the bits of `mask`. All 32 threads take part.
template <class T>
__device__ __forceinline__ T ExchangeLanes(T value, int mask) {
  return __shfl_xor_sync(0xffffffff, value, mask);
}

// The value of thread `lane` in this thread's aligned group of `lanes`.
__device__ __forceinline__ float FromLane(float value, int lane, int lanes) {
  return __shfl_sync(0xffffffff, value, lane, lanes);
}

// Reductions over aligned groups of `lanes` threads, a power of two. Each thread gets the result.
__device__ __forceinline__ float SumOverLanes(float value, int lanes) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) value += ExchangeLanes(value, mask);
  return value;
}

__device__ __forceinline__ uint32_t MaxOverLanes(uint32_t value, int lanes) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) value = max(value, ExchangeLanes(value, mask));
  return value;
}

}  // namespace warpkiln
