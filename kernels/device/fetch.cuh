// Loads whose dtype is known only at run time, split from their decoding. A thread stalls when it
// first uses a loaded value, so fetching everything before decoding anything costs one round trip
// to memory, where a series of LoadFloat calls costs one each.
#pragma once

#include "kernels/device/convert.cuh"

namespace warpkiln {

// The bits of a float32, bfloat16 or float16.
__device__ __forceinline__ uint32_t FetchFloat(const char* address, DType dtype) {
  return dtype == DType::kFloat32 ? *reinterpret_cast<const uint32_t*>(address)
                                  : *reinterpret_cast<const uint16_t*>(address);
}

__device__ __forceinline__ float DecodeFloat(uint32_t bits, DType dtype) {
  const float wide = __uint_as_float(dtype == DType::kBFloat16 ? bits << 16 : bits);
  return dtype == DType::kFloat16 ? __half2float(__ushort_as_half(uint16_t(bits))) : wide;
}

// An int32 or int64 that indexes something.
struct FetchedIndex {
  uint32_t low, high;

  // The index if it lies in [0, limit), and otherwise -1. `limit` is below 2^31.
  __device__ int Below(uint32_t limit) const { return high == 0 && low < limit ? int(low) : -1; }
};

__device__ __forceinline__ FetchedIndex FetchIndex(const char* address, DType dtype) {
  const uint32_t* words = reinterpret_cast<const uint32_t*>(address);
  return {words[0], dtype == DType::kInt64 ? words[1] : 0};
}

// The value of an int32 or int64.
__device__ __forceinline__ int64_t LoadInteger(const char* address, DType dtype) {
  return dtype == DType::kInt64 ? *reinterpret_cast<const int64_t*>(address)
                                : *reinterpret_cast<const int32_t*>(address);
}

}  // namespace warpkiln
