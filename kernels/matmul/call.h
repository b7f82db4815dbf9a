// One call of any product, and the steps that all products take with it.
#pragma once

#include <climits>
#include <optional>
#include <string_view>

#include "kernels/matmul/product.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::matmul {

struct Call {
  const char* op;  // For the log.
  std::span<const Variant> variants;
  TensorView a;
  TensorView b;  // (N, K), (E, N, K) with groups, or (B, N, K) for a batch.
  std::optional<TensorView> a_scale, b_scale;
  Format a_format;
  Format b_format;  // That the kernels take. A 16-bit b is quantised to kFp8 on the way.
  std::optional<TensorView> bias, acc;
  Groups groups;
  TensorView out;
  Activation activation;
  bool batch_invariant, constant_weights;
  std::string_view kernel;
  const Workspace& workspace;
  GateConstants gate;
  std::optional<TensorView> b_global_scale;  // With a value for each row of b.
  // How a 16-bit `a` becomes FP8. For kTensor, a_scale is the scale to use.
  Fp8Block a_block = Fp8Block::k1x128;
  bool scales_span_k = false;
  // The most rows that a group is expected to have. More cost only time.
  int likely_group_rows = INT_MAX;

  bool is_batch() const { return b.rank() == 3 && !groups; }
  bool has_work() const { return out.numel() > 0 && b.shape[0] > 0; }
  // A tensor as a kernel sees it. Empty if no one stride separates its rows.
  std::optional<MatrixStack> StackOf(const TensorView& tensor) const;
};

// The fields that the products' public arguments have in common.
template <class Args>
Call CallOf(const char* op, std::span<const Variant> variants, const Args& args) {
  return {.op = op,
          .variants = variants,
          .a = args.a,
          .b = args.b,
          .bias = args.bias,
          .acc = args.acc,
          .out = args.out,
          .activation = args.activation,
          .batch_invariant = args.batch_invariant,
          .constant_weights = args.constant_weights,
          .kernel = args.kernel,
          .workspace = args.workspace};
}

// The checks that do not depend on the formats. a, b and their scales have passed their own.
void Validate(const Call& call);

// They have the same shape.
bool AreSameElements(const TensorView& x, const TensorView& y);

// With its last two dimensions swapped.
TensorView Transposed(TensorView tensor);

// These take a valid call. Describe also needs it to have work.
Problem Describe(const Call& call);
size_t WorkspaceBytes(const Call& call);
void Run(const Call& call, Stream stream);
// The lists that Run will read, for a caller that fills them itself.
RowTileLists ListsOf(const Call& call, void* workspace);

// It serves any problem on any GPU without tensor cores, and is the last resort.
Variant SimtVariant();

}  // namespace warpkiln::matmul
