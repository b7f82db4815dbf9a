// out = a @ b + acc, for float16 or bfloat16 operands, summed in float32.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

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
};

// Enqueues the product on `stream`, with no synchronisation and no allocation.
void Gemm(const GemmArgs& args, Stream stream);

// The workspace that these very arguments need. It is zero for matrices with 16-byte aligned rows.
size_t GemmWorkspaceBytes(const GemmArgs& args);

// The checks that the product makes first. They need no GPU and accept CPU tensors.
void Validate(const GemmArgs& args);

// The variants in this build.
std::vector<std::string> GemmKernels();

}  // namespace warpkiln
