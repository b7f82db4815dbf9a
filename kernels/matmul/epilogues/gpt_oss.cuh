#pragma once

#include "kernels/matmul/epilogues/gating.h"
#include "kernels/matmul/epilogues/sigmoid.cuh"

namespace warpkiln::matmul::epilogues {

struct GptOssGate : GateConstants {
  static constexpr Activation kActivation = Activation::kGptOss;

  __device__ float operator()(float gate, float up) const {
    // Comparisons, since fminf would swallow a NaN.
    gate = gate > limit ? limit : gate;
    up = fabsf(up) > limit ? copysignf(limit, up) : up;
    return __fmul_rn(Damped(gate, -kLog2E * alpha * gate), up + 1);
  }
};

}  // namespace warpkiln::matmul::epilogues
