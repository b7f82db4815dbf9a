// Root-mean-square normalisation along the last dimension, with what comes before and after it in
// a decoder layer:
//
//   h = x, or residual += x;   h *= silu(gate);   y = h / sqrt(mean(h^2) + eps) * weight
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// Values are float32, bfloat16 or float16, each on its own, with any strides.
struct RmsNormArgs {
  TensorView x;                      // (..., K)
  std::optional<TensorView> weight;  // (K). Absent, it is all ones.
  TensorView out;                    // Shaped like x. It is e4m3 if there is a `scale`.
  float eps = 1e-6f;
  // Shaped like x. It becomes x + residual, and that sum, as stored, is normalised.
  std::optional<TensorView> residual;
  std::optional<TensorView> gate;     // Shaped like x.
  std::optional<int64_t> group_size;  // The columns that share a mean. It divides K, the default.
  // Written: float32, (..., ceil(K / 128)) or (..., 1). With it, y is rounded to the dtype of x and
  // then quantised as by QuantizeFp8, in blocks of 128 columns or by row.
  std::optional<TensorView> scale;
};

// Validates the arguments and launches one kernel. It needs no workspace.
void RmsNorm(const RmsNormArgs& args, Stream stream);

// The checks that RmsNorm makes first. They need no GPU and accept CPU tensors.
void Validate(const RmsNormArgs& args);

}  // namespace warpkiln
