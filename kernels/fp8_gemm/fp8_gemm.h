// out = activation((a * a_scale) @ (b * b_scale)^T + bias) + acc, with one scale for every 128
// values along K, for a row, or for a whole matrix.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"
#include "kernels/matmul/activation.h"

namespace warpkiln {

// Tensors may have any strides. Scales are float32, bfloat16 or e8m0. A bfloat16 or float16 operand
// takes no scale, and is quantised on the way exactly as QuantizeFp8 would.
//
// A scale may also be one value, or have a last dimension of 1, for whole rows. Beside such weights
// a 16-bit `a` may come with one stored scale. Without one it is quantised by row, if the product
// is dense, has more than 64 rows and is not batch_invariant.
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
  // Promises that no kernel that may still be running writes b, so that its first loads can
  // overlap the previous kernel.
  bool constant_weights = false;
  Activation activation = Activation::kNone;  // A gated one halves the N of acc and out.
  std::optional<TensorView> acc;  // (..., N), bfloat16, float16 or float32. It may be out.
};

// Each group of rows of `a` meets its own expert. b is (E, N, K) e4m3, and b_scale and bias gain a
// leading E too. Rows in no group are not read into any result, and stay untouched in `out`.
// Exactly one of the three tensors is given, as int32. The first two are (E,), and are clamped.
struct Fp8GroupedGemmArgs : Fp8GemmArgs {
  std::optional<TensorView> offsets;  // Each group's end row, for an `a` of (T, K).
  std::optional<TensorView> counts;   // Each group's rows, for an `a` of (E, max_m, K).
  // (T,), for an `a` of (T, K). Rows with a value outside 0..E-1 are padding, which becomes zero.
  std::optional<TensorView> row_experts;
  // With offsets, each group starts at the next multiple of this, after such padding.
  int64_t alignment = 1;
};

// Enqueues the product on `stream`, with no synchronisation and no allocation.
void Fp8Gemm(const Fp8GemmArgs& args, Stream stream);
void Fp8GroupedGemm(const Fp8GroupedGemmArgs& args, Stream stream);

// The workspace with which these very arguments run fastest. A dense product of e4m3 matrices with
// no gated activation also runs without one.
size_t Fp8GemmWorkspaceBytes(const Fp8GemmArgs& args);
size_t Fp8GroupedGemmWorkspaceBytes(const Fp8GroupedGemmArgs& args);

// The checks that the products make first. They need no GPU and accept CPU tensors.
void Validate(const Fp8GemmArgs& args);
void Validate(const Fp8GroupedGemmArgs& args);

// The variants in this build. The streaming ones serve no groups.
std::vector<std::string> Fp8GemmKernels();

}  // namespace warpkiln
