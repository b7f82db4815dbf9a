// The arithmetic of FP8 quantisation. Every kernel that quantises uses it, so all give equal bits.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>

#include "kernels/device/convert.cuh"

namespace warpkiln {

// Unlike fmaxf, a NaN wins.
__device__ __forceinline__ float MaxOrNan(float x, float y) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
}

template <int N>
__device__ __forceinline__ float AbsMax(const float (&values)[N]) {
  float even = 0, odd = 0;
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    even = MaxOrNan(even, fabsf(values[i]));
    odd = MaxOrNan(odd, fabsf(values[i + 1]));
  }
  return MaxOrNan(even, odd);
}

// Over each aligned group of kLanes lanes. The whole warp calls it.
template <int kLanes>
__device__ __forceinline__ float MaxOverLanes(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = MaxOrNan(value, __shfl_xor_sync(~0u, value, distance));
  }
  return value;
}

// `value` is positive and finite, and may be subnormal.
__device__ __forceinline__ float RoundUpToPowerOfTwo(float value) {
  const uint32_t bits = __float_as_uint(value);
  return __uint_as_float(bits < 0x800000 ? 1u << (32 - __clz(bits - 1))
                                         : (bits + 0x7fffff) & 0x7f800000);
}

__device__ __forceinline__ float Fp8Scale(float amax, bool pow2 = false) {
  const float scale = amax / 448;
  if (!isfinite(scale)) return __uint_as_float(0x7fc00000);
  if (scale == 0) return 1;
  return pow2 ? RoundUpToPowerOfTwo(scale) : scale;
}

// e4m3(value / scale), with the quotient correctly rounded to float32 first. 16-bit inputs often
// land next to a tie between two codes, where a bare product with 1 / scale can fall either way.
template <int N>
__device__ __forceinline__ Vector<uint16_t, N / 2> ToE4m3(const float (&values)[N], float scale) {
  float quotients[N];
  if (scale > 0x1p-60f && scale < 0x1p60f) {
    // Far from underflow the remainder is exact, and one correction is enough.
    const float inverse = __frcp_rn(scale);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float guess = __fmul_rn(values[i], inverse);
      quotients[i] = fmaf(-fmaf(guess, scale, -values[i]), inverse, guess);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) quotients[i] = values[i] / scale;
  }
  Vector<uint16_t, N / 2> codes;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    codes.values[i] = __nv_cvt_float2_to_fp8x2({quotients[2 * i], quotients[2 * i + 1]},
                                               __NV_SATFINITE, __NV_E4M3);
  }
  return codes;
}

}  // namespace warpkiln
