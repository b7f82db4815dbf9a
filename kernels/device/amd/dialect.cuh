// The words of CUDA C++ that the portable kernels use, for clang and AMD's GPUs. hip_library puts
// it before every source, as nvcc does its own header, so the build needs nothing from ROCm.
#pragma once

#ifdef __HIP__  // Otherwise a host model has defined these.
#include "kernels/device/amd/language.cuh"
#endif

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/device/amd/floats.cuh"

#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__

using std::isfinite;
using std::isnan;

struct int2 {
  int x, y;
};

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

template <class X, class Y>
__device__ __forceinline__ std::common_type_t<X, Y> min(X x, Y y) {
  const std::common_type_t<X, Y> first = x, second = y;
  return second < first ? second : first;
}

template <class X, class Y>
__device__ __forceinline__ std::common_type_t<X, Y> max(X x, Y y) {
  const std::common_type_t<X, Y> first = x, second = y;
  return first < second ? second : first;
}

__device__ inline int __clz(uint32_t bits) { return __builtin_clzg(bits, 32); }
__device__ inline float __fdividef(float x, float y) { return x * __builtin_amdgcn_rcpf(y); }
__device__ inline float __frcp_rn(float x) { return 1 / x; }

__device__ inline float __fmul_rn(float x, float y) {
#pragma clang fp contract(off)
  return x * y;
}

// It saturates, and a NaN gives 0.
__device__ inline int __float2int_rn(float x) {
  if (!(__builtin_fabsf(x) < 0x1p31f)) return x != x ? 0 : x < 0 ? INT32_MIN : INT32_MAX;
  return int(__builtin_rintf(x));
}

__device__ inline int atomicAdd(int* address, int value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
__device__ inline uint32_t atomicMax(uint32_t* address, uint32_t value) {
  return __atomic_fetch_max(address, value, __ATOMIC_RELAXED);
}

__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

namespace warpkiln::amd {

// This thread's place in its wave.
__device__ __forceinline__ int Lane() {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
}

}  // namespace warpkiln::amd

// A warp is a wave of 32 lanes, or either half of a wave of 64.
template <class T>
__device__ __forceinline__ T __shfl_sync(uint32_t, T value, int lane, int width = 32) {
  const int source = (warpkiln::amd::Lane() & ~(width - 1)) | (lane & (width - 1));
  return __builtin_bit_cast(
      T, __builtin_amdgcn_ds_bpermute(4 * source, __builtin_bit_cast(int, value)));
}

template <class T>
__device__ __forceinline__ T __shfl_xor_sync(uint32_t lanes, T value, int mask) {
  return __shfl_sync(lanes, value, warpkiln::amd::Lane() ^ mask);
}
