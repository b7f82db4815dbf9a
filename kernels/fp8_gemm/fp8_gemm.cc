#include "kernels/fp8_gemm/call.h"
#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/plan.h"

#ifdef WARPKILN_FP8_GEMM_SM100
#include "kernels/fp8_gemm/sm100/variants.h"
#endif

namespace warpkiln {
namespace matmul::fp8 {
namespace {

void CheckOperand(Arg values, Arg scale) {
  CheckDType(values, {DType::kE4M3, DType::kBFloat16, DType::kFloat16});
  if (values.tensor->dtype == DType::kE4M3) return CheckFp8Scale(values, scale);
  if (scale.tensor) {
    Fail<ValueError>(scale.name, " is given, expected None because ", values.name, " is ",
                     values.tensor->dtype, " and will be quantised");
  }
}

// `b` has the right rank.
Call Checked(const Fp8GemmArgs& args, const Groups& groups) {
  const Arg a{"a", args.a}, b{"b", args.b};
  const Arg a_scale{"a_scale", args.a_scale}, b_scale{"b_scale", args.b_scale};
  CheckOperand(a, a_scale);
  CheckOperand(b, b_scale);
  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  const int64_t k = args.a.shape[-1];
  CheckShape(b, args.b.shape.With(-1, k),
             groups ? "(E, N, K) with the K of a" : "(N, K) with the K of a");
  CheckExtent("a", "rows", RowCount(args.a));  // Before its scales are blamed.
  CheckShape(a_scale, args.a.shape.With(-1, CeilDiv(k, kBlockK)), "(..., ceil(K / 128))");
  if (args.b_scale) CheckFp8WeightScale(b, b_scale);

  Call call = CallOf(groups ? "fp8_grouped_gemm" : "fp8_gemm", Variants(), args);
  call.a_scale = args.a_scale, call.b_scale = args.b_scale, call.groups = groups;
  call.a_format = args.a_scale ? kFp8 : Format{args.a.dtype}, call.b_format = kFp8;
  Validate(call);
  return call;
}

}  // namespace

Call Checked(const Fp8GemmArgs& args) {
  CheckRank({"b", args.b}, 2, 2, "(N, K)");
  return Checked(args, {});
}

Call Checked(const Fp8GroupedGemmArgs& args) {
  // Quantising every expert on the way would take a workspace as large as the weights.
  CheckDType({"b", args.b}, {DType::kE4M3});
  CheckRank({"b", args.b}, 3, 3, "(E, N, K)");
  const Groups groups{args.offsets, args.counts};
  CheckGroups(groups, args.a, args.b.shape[0]);
  return Checked(args, groups);
}

const Table& Variants() {
  static const Table table = [] {
    Table rows;
#ifdef WARPKILN_FP8_GEMM_SM90
    AddStreamVariants(rows);
    AddShortTileVariants(rows);
    AddTallTileVariants(rows);
    AddWideTileVariants(rows);
#endif
#ifdef WARPKILN_FP8_GEMM_SM100
    rows.push_back(PromotingVariant(LaunchPromoting));
#endif
#ifdef WARPKILN_FP8_GEMM_COLLECTIVE
    rows.push_back(CollectiveVariant(LaunchCollective));
#endif
#ifdef WARPKILN_FP8_GEMM_AMD
    AddAmdVariants(rows);
#endif
#ifdef WARPKILN_FP8_GEMM_SM89
    AddSm89Variants(rows);
#endif
#ifdef WARPKILN_FP8_GEMM_SM80
    AddSm80Variants(rows);
#endif
    rows.push_back(SimtVariant());
    return WithPasses(rows);
  }();
  return table;
}

}  // namespace matmul::fp8

using matmul::fp8::Checked;

void Fp8Gemm(const Fp8GemmArgs& args, Stream stream) { Run(Checked(args), stream); }
void Fp8GroupedGemm(const Fp8GroupedGemmArgs& args, Stream stream) { Run(Checked(args), stream); }

size_t Fp8GemmWorkspaceBytes(const Fp8GemmArgs& args) { return WorkspaceBytes(Checked(args)); }
size_t Fp8GroupedGemmWorkspaceBytes(const Fp8GroupedGemmArgs& args) {
  return WorkspaceBytes(Checked(args));
}

void Validate(const Fp8GemmArgs& args) { Checked(args); }
void Validate(const Fp8GroupedGemmArgs& args) { Checked(args); }

std::vector<std::string> Fp8GemmKernels() {
  return VariantNames<matmul::Variant>(matmul::fp8::Variants());
}

}  // namespace warpkiln
