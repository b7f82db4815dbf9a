// out = (a * a_scale) @ (b * b_scale)^T + bias, with one scale for every 128 values along K.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// Tensors may have any strides. Scales are float32, bfloat16 or e8m0. A bfloat16 or float16 operand
// takes no scale, and is quantised on the way exactly as QuantizeFp8 would.
struct Fp8GemmArgs {
  TensorView a;                       // (..., K), e4m3.
  TensorView b;                       // (N, K), e4m3.
  std::optional<TensorView> a_scale;  // (..., ceil(K / 128)).
  std::optional<TensorView> b_scale;  // (ceil(N / 128), ceil(K / 128)) or (N, ceil(K / 128)).
  std::optional<TensorView> bias;     // (N,), bfloat16, float16 or float32.
  TensorView out;                     // (..., N), bfloat16, float16 or float32.
  bool batch_invariant = false;       // A row's bits do not depend on the other rows.
  std::string_view kernel;            // One of Fp8GemmKernels(), or empty for the planner's choice.
  Workspace workspace;
};

// Enqueues the product on `stream`, with no synchronisation and no allocation.
void Fp8Gemm(const Fp8GemmArgs& args, Stream stream);

// The workspace that these very arguments need. It is zero for e4m3 matrices with 16-byte aligned
// rows.
size_t Fp8GemmWorkspaceBytes(const Fp8GemmArgs& args);

// The checks that Fp8Gemm makes first. They need no GPU and accept CPU tensors.
void Validate(const Fp8GemmArgs& args);

// The variants in this build.
std::vector<std::string> Fp8GemmKernels();

}  // namespace warpkiln
