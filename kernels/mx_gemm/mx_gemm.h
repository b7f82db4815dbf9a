// out = activation((a * a_scale) @ (b * b_scale)^T + bias) + acc, in the OCP Microscaling formats.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"
#include "kernels/matmul/activation.h"
#include "kernels/quantize/quantize.h"

namespace warpkiln {

// Tensors may have any strides. K is a multiple of 32, and an e2m1 tensor's last dimension is K
// / 2. Scales are uint8 or e8m0, and 1 if absent. An absent format follows the dtype; uint8 needs
// one.
//
// With `offsets` or `counts` the product is grouped: b, b_scale and bias gain a leading dimension
// of E experts. Rows in no group are not written.
struct MxGemmArgs {
  TensorView a;  // (..., K) in an MX format, or in bfloat16 or float16 with no scale.
  TensorView b;  // (N, K) in an MX format.
  std::optional<TensorView> a_scale;  // (..., K / 32).
  std::optional<TensorView> b_scale;  // (N, K / 32).
  std::optional<MxFormat> a_format;
  std::optional<MxFormat> b_format;
  std::optional<TensorView> bias;     // (N,), bfloat16, float16 or float32.
  std::optional<TensorView> acc;      // (..., N), likewise. It may be `out` itself.
  std::optional<TensorView> offsets;  // (E,), int32: each group's end row in a (T, K).
  std::optional<TensorView> counts;   // (E,), int32: the rows used of a (E, max_m, K).
  TensorView out;                     // (..., N), bfloat16, float16 or float32.
  std::string_view kernel;            // One of MxGemmKernels(), or empty for the planner's choice.
  Workspace workspace;
  Activation activation = Activation::kNone;  // A gated one halves the N of acc and out.
  bool batch_invariant = false;               // A row's bits do not depend on the other rows.
  // Promises that no kernel that may still be running writes b, so that its first loads can
  // overlap the previous kernel.
  bool constant_weights = false;
  // Only for NVFP4, in float32: one value, (N,), (E,) or (E, N). Absent, it is 1. Such a `b` needs
  // its b_format, and has e4m3 scales of (N, K / 16). Beside it `a` may be NVFP4 too: this is then
  // the product of both operands' global scales, and no scale of a block may be negative.
  std::optional<TensorView> b_global_scale;
};

// Enqueues the product on `stream`, with no synchronisation and no allocation.
void MxGemm(const MxGemmArgs& args, Stream stream);

// The workspace with which these very arguments run fastest. It never holds a copy of `b`. A dense
// product of a bfloat16 matrix with 16-byte aligned rows and no gated activation runs without one.
size_t MxGemmWorkspaceBytes(const MxGemmArgs& args);

// The checks that MxGemm makes first. They need no GPU and accept CPU tensors.
void Validate(const MxGemmArgs& args);

// Those of them that concern the weights alone, for a loader.
void ValidateMxWeights(const TensorView& b, const std::optional<TensorView>& b_scale,
                       std::optional<MxFormat> b_format);

// The variants in this build.
std::vector<std::string> MxGemmKernels();

}  // namespace warpkiln
