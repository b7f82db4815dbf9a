// The router of a mixture of experts: each token's best experts, and their weights.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

enum class RouteScoring { kSoftmax, kSigmoid };

// Values are float32, bfloat16 or float16, with any strides.
struct RouteArgs {
  TensorView logits;   // (..., E), with E at most 1024.
  TensorView ids;      // Written: (..., topk) in int32, best first. Ties go to the lower id.
  TensorView weights;  // Written: (..., topk) in float32, the chosen scores times `scale`.
  RouteScoring scoring = RouteScoring::kSoftmax;
  std::optional<TensorView> bias;  // (E). Added to the scores for the choice, not for the weights.
  bool renormalize = true;         // Divide the chosen scores by their sum plus 1e-20.
  // Give both or neither. The experts form at most 32 equal groups, and only the best `topk_groups`
  // are open to a token. A group counts as its best expert, or with a bias as its best two.
  std::optional<int64_t> groups, topk_groups;
  float scale = 1;
  // (..., 1) in bool. Where it is true, the token's ids are -1, which Moe skips.
  std::optional<TensorView> padding;
};

// Validates the arguments and launches one kernel. It needs no workspace.
void Route(const RouteArgs& args, Stream stream);

// The checks that Route makes first. They need no GPU and accept CPU tensors.
void Validate(const RouteArgs& args);

}  // namespace warpkiln
