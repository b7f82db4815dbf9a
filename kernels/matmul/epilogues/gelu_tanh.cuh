#pragma once

#include "kernels/matmul/activation.h"
#include "kernels/matmul/epilogues/sigmoid.cuh"

namespace warpkiln::matmul::epilogues {

// (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its relative accuracy where the gate is negative.
struct GeluTanhGate {
  static constexpr Activation kActivation = Activation::kGeluTanh;

  __device__ float operator()(float gate, float up) const {
    constexpr float kLinear = -1.5957691216057308f * kLog2E, kCubic = 0.044715f * kLinear;
    const float exponent = gate * fmaf(kCubic, gate * gate, kLinear);
    return __fmul_rn(Damped(gate, exponent), up);
  }
};

}  // namespace warpkiln::matmul::epilogues
