// A whole mixture-of-experts layer. With e = topk_ids[t, j]:
//   out[t] = acc[t] + sum over j of topk_weights[t, j] * down_e(activation(up_e(x[t]))).
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"
#include "kernels/quantize/quantize.h"

namespace warpkiln {

enum class MoeActivation {
  // silu(gate) * up. The gate rows of w_up come first.
  kSilu,
  // (clamp(up, -limit, limit) + 1) * g * sigmoid(alpha * g), where g = min(gate, limit). Gate and
  // up rows alternate.
  kGptOss,
  // As kSilu, with GELU's tanh form.
  kGeluTanh,
  // max(up, 0)^2. There is no gate, so w_up and up_bias have `inner` rows.
  kRelu2,
};

// Tensors may have any strides. Weights and scales are as Fp8GroupedGemm or MxGemm takes them.
struct MoeArgs {
  TensorView x;     // (..., hidden), bfloat16 or float16.
  TensorView w_up;  // (E, 2 * inner, hidden).
  std::optional<TensorView> w_up_scale;
  TensorView w_down;  // (E, hidden, inner).
  std::optional<TensorView> w_down_scale;
  TensorView topk_ids;      // (..., topk), int32 or int64. An id outside 0..E-1 is skipped.
  TensorView topk_weights;  // (..., topk), float32, bfloat16 or float16.
  std::optional<TensorView> up_bias;    // (E, 2 * inner).
  std::optional<TensorView> down_bias;  // (E, hidden).
  TensorView out;                       // Like x.
  std::optional<MxFormat> mx_format;    // Absent, the weights are block-scaled FP8.
  MoeActivation activation = MoeActivation::kSilu;
  float swiglu_alpha = 1.702f;
  float swiglu_limit = 7;
  Workspace workspace;
  // (all experts,), int32: the index in w_up of each id, or -1 if another rank has that expert.
  std::optional<TensorView> expert_map;
  std::optional<TensorView> acc;  // The shape of x, in float32, bfloat16 or float16. May be out.
  bool batch_invariant = false;   // A token's bits do not depend on the number of tokens.
  bool constant_weights = false;  // As for the products.
  std::string_view kernel;        // One of MoeKernels(). Empty, the planner chooses.
  std::optional<TensorView> w_up_global_scale, w_down_global_scale;  // Of NVFP4, as for MxGemm.
};

// Enqueues the layer on `stream`, with no synchronisation and no allocation.
void Moe(const MoeArgs& args, Stream stream);

// The workspace that these very arguments need. It grows with the tokens, never with the weights.
size_t MoeWorkspaceBytes(const MoeArgs& args);

// The checks that Moe makes first. They need no GPU and accept CPU tensors.
void Validate(const MoeArgs& args);

std::vector<std::string> MoeKernels();

}  // namespace warpkiln
