// Where block-scaled FP8 keeps its scales, and the checks of that.
#pragma once

#include "kernels/common/checks.h"
#include "kernels/quantize/quantize.h"

namespace warpkiln {

inline constexpr int kFp8BlockSize = 128;

Dims Fp8ScaleShape(Dims shape, Fp8Block block);

// `scale` is given, and has a dtype that scales may have.
void CheckFp8Scale(Arg values, Arg scale);

// Likewise, for `weights` of (N, K) or (E, N, K). Returns the scales in 128 x 128 blocks or in
// 1 x 128 ones, which those of whole rows, matrices and tensors are repeated to.
TensorView CheckFp8WeightScale(Arg weights, Arg scale);

}  // namespace warpkiln
