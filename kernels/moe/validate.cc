#include <cmath>

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/common/matrix.h"
#include "kernels/matmul/call.h"
#include "kernels/moe/plan.h"
#include "kernels/quantize/fp8_layout.h"
#include "kernels/quantize/mx_layout.h"

namespace warpkiln {
namespace {

// Returns (E, N, K), counted in values.
Dims CheckWeights(Arg weights, Arg scale, std::optional<MxFormat> format, const char* layout,
                  std::optional<TensorView>& checked_scale) {
  CheckRank(weights, 3, 3, layout);
  if (format) return CheckMxBlocks(weights, scale, ResolveFormat(weights, format, "format"));
  CheckDType(weights, {DType::kE4M3});
  checked_scale = CheckFp8WeightScale(weights, scale);
  return weights.tensor->shape;
}

}  // namespace

MoeArgs moe::Checked(const MoeArgs& args) {
  MoeArgs checked = args;
  const Arg up_global{"w_up_global_scale", args.w_up_global_scale};
  const Arg down_global{"w_down_global_scale", args.w_down_global_scale};
  const Arg x{"x", args.x}, out{"out", args.out}, up{"w_up", args.w_up},
      down{"w_down", args.w_down};
  const Arg up_scale{"w_up_scale", args.w_up_scale}, down_scale{"w_down_scale", args.w_down_scale};
  const Arg up_bias{"up_bias", args.up_bias}, down_bias{"down_bias", args.down_bias};
  const Arg ids{"topk_ids", args.topk_ids}, weights{"topk_weights", args.topk_weights};
  const Arg map{"expert_map", args.expert_map}, acc{"acc", args.acc};
  CheckDType(x, {DType::kBFloat16, DType::kFloat16});
  CheckDType(out, {args.x.dtype});
  CheckDType(ids, {DType::kInt32, DType::kInt64});
  CheckDType(map, {DType::kInt32});
  for (const Arg& arg : {weights, up_bias, down_bias, acc}) {
    CheckDType(arg, {DType::kFloat32, DType::kBFloat16, DType::kFloat16});
  }

  CheckRank(x, 1, Dims::kMaxRank, "(..., hidden)");
  const int halves = args.activation == MoeActivation::kRelu2 ? 1 : 2;
  const char* const up_layout = halves > 1 ? "(E, 2 * inner, hidden)" : "(E, inner, hidden)";
  const Dims up_shape = CheckWeights(up, up_scale, args.mx_format, up_layout, checked.w_up_scale);
  const Dims down_shape =
      CheckWeights(down, down_scale, args.mx_format, "(E, hidden, inner)", checked.w_down_scale);
  checked.w_up_global_scale = CheckGlobalScale(up, up_global, args.mx_format);
  checked.w_down_global_scale = CheckGlobalScale(down, down_global, args.mx_format);
  const int64_t experts = up_shape[0], inner = up_shape[1] / halves, hidden = args.x.shape[-1];
  if (const Dims expected{experts, halves * inner, hidden}; up_shape != expected) {
    Fail<ValueError>("w_up holds ", up_shape, " values, expected ", up_layout, " = ", expected);
  }
  if (const Dims expected{experts, hidden, inner}; down_shape != expected) {
    Fail<ValueError>("w_down holds ", down_shape,
                     " values, expected (E, hidden, inner) = ", expected);
  }
  if (experts < 1 || experts > moe::kMaxExperts) {
    Fail<ValueError>("w_up has ", experts, " experts, expected 1 to ", moe::kMaxExperts);
  }
  CheckRank(ids, 1, Dims::kMaxRank, "(..., topk)");
  CheckShape(ids, args.x.shape.With(-1, args.topk_ids.shape[-1]), "(..., topk)");
  CheckShape(weights, args.topk_ids.shape, "the shape of topk_ids");
  CheckShape(up_bias, {experts, halves * inner}, halves > 1 ? "(E, 2 * inner)" : "(E, inner)");
  CheckShape(down_bias, {experts, hidden}, "(E, hidden)");
  CheckShape(out, args.x.shape, "the shape of x");
  CheckShape(acc, args.x.shape, "the shape of x");
  CheckRank(map, 1, 1, "(all experts,)");
  if (args.expert_map) CheckExtent("expert_map", "elements", args.expert_map->numel());
  CheckExtent("x", "rows", RowCount(args.x));
  CheckExtent("x", "columns", hidden);
  CheckExtent("w_up", "rows", halves * inner);
  CheckExtent("topk_ids", "elements", args.topk_ids.numel());
  if (!std::isfinite(args.swiglu_alpha)) {
    Fail<ValueError>("swiglu_alpha is ", args.swiglu_alpha, ", expected a finite number");
  }
  if (!(args.swiglu_limit > 0)) {
    Fail<ValueError>("swiglu_limit is ", args.swiglu_limit, ", expected a positive number");
  }

  CheckMemory({x, up, up_scale, down, down_scale, ids, weights, up_bias, down_bias, up_global,
               down_global, map, acc, out});
  CheckWritable(out, {x, up, up_scale, down, down_scale, ids, weights, up_bias, down_bias,
                      up_global, down_global, map});
  if (args.acc && !matmul::AreSameElements(*args.acc, args.out)) CheckWritable(out, {acc});
  if (!args.kernel.empty()) FindVariant(moe::Variants(), args.kernel);
  return checked;
}

void Validate(const MoeArgs& args) { moe::Checked(args); }

}  // namespace warpkiln
