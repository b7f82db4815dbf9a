#pragma once

#include "kernels/matmul/activation.h"
#include "kernels/matmul/epilogues/sigmoid.cuh"

namespace warpkiln::matmul::epilogues {

struct SiluGate {
  static constexpr Activation kActivation = Activation::kSilu;

  __device__ float operator()(float gate, float up) const {
    return __fmul_rn(Damped(gate, -kLog2E * gate), up);
  }
};

}  // namespace warpkiln::matmul::epilogues
