// Four neighbouring values as whole registers. A conditional load into 16-bit members unpacks them
// at once, and so waits for memory before the next load can start.
#pragma once

#include "kernels/device/convert.cuh"

namespace warpkiln {

template <class T>
using QuadWords = Vector<uint32_t, sizeof(T)>;

template <class T>
__device__ __forceinline__ Vector<float, 4> FromWords(const QuadWords<T>& words) {
  Vector<float, 4> quad;
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = words.values[i / 2];
      quad.values[i] = __uint_as_float(i % 2 ? word & 0xffff0000 : word << 16);
    }
  } else {
    ToFloats(BitCast<Vector<T, 4>>(words), quad.values);
  }
  return quad;
}

template <class T>
__device__ __forceinline__ QuadWords<T> ToWords(const Vector<float, 4>& quad) {
  const float* const v = quad.values;
  if constexpr (std::is_same_v<T, float>) {
    return BitCast<QuadWords<T>>(quad);
  } else {
    return {{PackPair<T>(v[0], v[1]), PackPair<T>(v[2], v[3])}};
  }
}

}  // namespace warpkiln
