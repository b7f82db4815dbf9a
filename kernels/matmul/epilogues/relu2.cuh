#pragma once

#include "kernels/matmul/activation.h"

namespace warpkiln::matmul::epilogues {

struct SquaredRelu {
  static constexpr Activation kActivation = Activation::kRelu2;

  __device__ float operator()(float y) const { return y < 0 ? 0 : __fmul_rn(y, y); }
};

}  // namespace warpkiln::matmul::epilogues
