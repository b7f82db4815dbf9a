// What every kernel that does an RMS norm needs.
#pragma once

#include "kernels/device/convert.cuh"

namespace warpkiln {

// Value `i` of words that each hold two of a 16-bit type.
template <class T, int N>
__device__ __forceinline__ float ValueOf(const Vector<uint32_t, N>& words, int i) {
  const uint32_t word = words.values[i / 2];
  if constexpr (std::is_same_v<T, __half>) {
    const float2 pair = __half22float2(BitCast<__half2>(word));
    return i % 2 ? pair.y : pair.x;
  } else {
    return __uint_as_float(i % 2 ? word & 0xffff0000 : word << 16);
  }
}

__device__ __forceinline__ float RmsFactor(float sum_of_squares, float inverse_count, float eps) {
  const float mean = fmaf(sum_of_squares, inverse_count, eps);
#ifdef __CUDACC__
  return rsqrtf(mean);
#else
  return 1 / __builtin_elementwise_sqrt(mean);
#endif
}

}  // namespace warpkiln
