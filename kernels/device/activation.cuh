// Elementwise functions on the special function unit, each good to a few float32 ulps.
#pragma once

namespace warpkiln {

inline constexpr float kLog2E = 1.4426950408889634f;

// Results below 2^-126 are flushed to zero, which saves three instructions of four.
__device__ __forceinline__ float Exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

__device__ __forceinline__ float Silu(float x) { return __fdividef(x, 1.f + Exp2(-kLog2E * x)); }

// log(1 + e) as the series of 2 atanh(e / (2 + e)), which stays accurate where e is tiny. Mamba's
// time steps are there: the hardware's logarithm would get 1e-4 right to only three digits.
__device__ __forceinline__ float Softplus(float x) {
  const float e = Exp2(-kLog2E * fabsf(x));
  const float s = __fdividef(e, 2.f + e);
  float series = 2.f / 13;
#pragma unroll
  for (int power = 11; power > 0; power -= 2) series = fmaf(series, s * s, 2.f / power);
  return fmaf(series, s, fmaxf(x, 0.f));
}

}  // namespace warpkiln
