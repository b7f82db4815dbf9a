// out = activation(a @ b + bias) + acc, for float16 or bfloat16 operands, summed in float32.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"
#include "kernels/matmul/activation.h"

namespace warpkiln {

// Tensors may have any strides. A `b` of three dimensions is a batch, and `a` is then (B, M, K).
struct GemmArgs {
  TensorView a;                   // (..., K), float16 or bfloat16.
  TensorView b;                   // (K, N) or (B, K, N), with the dtype of a.
  bool trans_b = false;           // b is (N, K) or (B, N, K) instead.
  std::optional<TensorView> acc;  // (..., N), bfloat16, float16 or float32. It may be out.
  TensorView out;                 // (..., N), bfloat16, float16 or float32.
  std::string_view kernel;        // One of GemmKernels(), or empty for the planner's choice.
  Workspace workspace;
  std::optional<TensorView> bias;             // (N,), bfloat16, float16 or float32.
  Activation activation = Activation::kNone;  // A gated one halves the N of acc and out.
  bool batch_invariant = false;               // A row's bits do not depend on the other rows.
  // Promises that no kernel that may still be running writes b, so that its first loads can
  // overlap the previous kernel.
  bool constant_weights = false;
};

// Enqueues the product on `stream`, with no synchronisation and no allocation.
void Gemm(const GemmArgs& args, Stream stream);

// The workspace with which these very arguments run fastest. Matrices with 16-byte aligned rows and
// no gated activation also run without one.
size_t GemmWorkspaceBytes(const GemmArgs& args);

// The checks that the product makes first. They need no GPU and accept CPU tensors.
void Validate(const GemmArgs& args);

// The variants in this build.
std::vector<std::string> GemmKernels();

}  // namespace warpkiln
