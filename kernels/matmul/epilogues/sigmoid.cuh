#pragma once

#include "kernels/device/activation.cuh"

namespace warpkiln::matmul::epilogues {

// x / (1 + 2^exponent). The divisor is at least 1, so it needs none of a division's scaling.
__device__ __forceinline__ float Damped(float x, float exponent) {
  float share = 1.f + Exp2(exponent);
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(share));
  return x * share;
#else
  return x / share;
#endif
}

}  // namespace warpkiln::matmul::epilogues
