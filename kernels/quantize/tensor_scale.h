// One scale for a whole tensor, from its largest magnitude.
#pragma once

#include "kernels/common/tensor.h"

namespace warpkiln {

struct ScaleRule {
  float top;                    // What the largest magnitude is divided by.
  bool skips_specials = false;  // Otherwise a NaN or an infinity makes the scale NaN.
  bool pow2 = false;
};

// `scale` is one float32, and becomes 1 in place of 0. `x` may be empty.
void LaunchTensorScale(const TensorView& x, const TensorView& scale, ScaleRule rule, Stream stream);

}  // namespace warpkiln
