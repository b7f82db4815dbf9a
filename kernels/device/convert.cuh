// Loads, stores and conversions between float and the storage types.
#pragma once

#ifdef __CUDACC__  // For AMD, amd/dialect.cuh has these types.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/common/dtype.h"

namespace warpkiln {

// N elements that move as one access, or as several of 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T values[N];
};

template <class To, class From>
__device__ __forceinline__ To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

// Calls body(T{}) with the type of float32, float16 or bfloat16.
template <class Body>
constexpr void WithFloatType(DType dtype, Body body) {
  if (dtype == DType::kBFloat16) return body(__nv_bfloat16{});
  if (dtype == DType::kFloat16) return body(__half{});
  return body(float{});
}

__device__ __forceinline__ float DecodeE8M0(uint8_t code) {
  // 2^-127 is subnormal in float32, and 255 is NaN rather than infinity.
  const uint32_t extra = code == 0 || code == 255 ? 0x400000 : 0;
  return __uint_as_float(uint32_t{code} << 23 | extra);
}

// Element `index` of float32, bfloat16, float16 or e8m0 data.
__device__ __forceinline__ float LoadFloat(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return static_cast<const float*>(data)[index];
  if (dtype == DType::kBFloat16) return float(static_cast<const __nv_bfloat16*>(data)[index]);
  if (dtype == DType::kFloat16) return float(static_cast<const __half*>(data)[index]);
  return DecodeE8M0(static_cast<const uint8_t*>(data)[index]);
}

// Rounds to nearest even, into float32, bfloat16 or float16 data.
__device__ __forceinline__ void StoreFloat(void* data, DType dtype, int64_t index, float value) {
  WithFloatType(dtype, [&]<class T>(T) { static_cast<T*>(data)[index] = T(value); });
}

// Two values of a 16-bit type in one register, the first in the low half.
template <class T>
__device__ __forceinline__ uint32_t PackPair(float first, float second) {
  if constexpr (std::is_same_v<T, __half>) {
    return BitCast<uint32_t>(__floats2half2_rn(first, second));
  } else {
    return BitCast<uint32_t>(__floats2bfloat162_rn(first, second));
  }
}

template <class T, int N>
__device__ __forceinline__ void ToFloats(const Vector<T, N>& vector, float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = float(vector.values[i]);
}

}  // namespace warpkiln
