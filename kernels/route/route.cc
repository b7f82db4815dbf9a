#include "kernels/route/route.h"

#include <cmath>

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/common/log.h"
#include "kernels/route/launch.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

// Returns how many experts the groups leave open to a token.
int64_t CheckGroups(const RouteArgs& args, int64_t experts) {
  if (args.groups.has_value() != args.topk_groups.has_value()) {
    Fail<ValueError>(args.groups ? "topk_groups" : "groups",
                     " is None, expected both groups and topk_groups, or neither");
  }
  const int64_t groups = args.groups.value_or(1), topk_groups = args.topk_groups.value_or(1);
  if (groups < 1 || groups > route::kMaxGroups || experts % groups) {
    Fail<ValueError>("groups is ", groups, ", expected a divisor of E = ", experts, ", at most ",
                     route::kMaxGroups);
  }
  if (topk_groups < 1 || topk_groups > groups) {
    Fail<ValueError>("topk_groups is ", topk_groups, ", expected 1 to groups = ", groups);
  }
  return experts / groups * topk_groups;
}

}  // namespace

void Validate(const RouteArgs& args) {
  const Arg logits{"logits", args.logits}, bias{"bias", args.bias};
  const Arg ids{"ids", args.ids}, weights{"weights", args.weights},
      padding{"padding", args.padding};
  for (const Arg& arg : {logits, bias}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }
  CheckDType(ids, {DType::kInt32});
  CheckDType(weights, {DType::kFloat32});
  CheckDType(padding, {DType::kBool});

  CheckRank(logits, 1, Dims::kMaxRank, "(..., E)");
  CheckRank(ids, 1, Dims::kMaxRank, "(..., topk)");
  const int64_t experts = args.logits.shape[-1], topk = args.ids.shape[-1];
  if (experts < 1 || experts > route::kMaxExperts) {
    Fail<ValueError>("logits has ", experts, " experts, expected 1 to ", route::kMaxExperts);
  }
  CheckExtent("logits", "rows", RowCount(args.logits));
  CheckShape(bias, {experts}, "(E,)");
  CheckShape(padding, args.logits.shape.With(-1, 1), "(..., 1)");
  for (const Arg& arg : {ids, weights}) {
    CheckShape(arg, args.logits.shape.With(-1, topk), "(..., topk)");
  }
  if (const int64_t open = CheckGroups(args, experts); topk < 1 || topk > open) {
    Fail<ValueError>("topk is ", topk, ", expected 1 to ", open, ", the experts open to a token");
  }
  if (!std::isfinite(args.scale)) {
    Fail<ValueError>("scale is ", args.scale, ", expected a finite number");
  }

  CheckMemory({logits, bias, padding, ids, weights});
  CheckWritable(ids, {logits, bias, padding, weights});
  CheckWritable(weights, {logits, bias, padding});
}

void Route(const RouteArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"logits", args.logits});
  if (args.logits.numel() == 0) return;

  const uint32_t experts = args.logits.shape[-1], groups = args.groups.value_or(1);
  const route::Operands op{
      .tokens = uint32_t(RowCount(args.logits)),
      .experts = experts,
      .topk = uint32_t(args.ids.shape[-1]),
      .groups = groups,
      .topk_groups = uint32_t(args.topk_groups.value_or(1)),
      .group_size = Divisor(experts / groups),
      .sigmoid = args.scoring == RouteScoring::kSigmoid,
      .renormalize = args.renormalize,
      .has_padding = args.padding.has_value(),
      .scale = args.scale,
      .bias = MakeStrided<1>(args.bias),
      .logits = Rows(args.logits),
      .ids = Rows(args.ids),
      .weights = Rows(args.weights),
      .padding = Rows(args.padding.value_or(args.ids)),
  };
  const DeviceGuard guard(args.logits.device);
  NoteKernel("route", "warp");
  route::LaunchChoose(op, stream);
}

}  // namespace warpkiln
