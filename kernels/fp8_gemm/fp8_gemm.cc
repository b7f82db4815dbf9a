#include "kernels/fp8_gemm/call.h"
#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/plan.h"
#include "kernels/quantize/broadcast.h"

#ifdef WARPKILN_FP8_GEMM_SM100
#include "kernels/fp8_gemm/sm100/variants.h"
#endif

namespace warpkiln {
namespace matmul::fp8 {
namespace {

// Up to here a kernel can quantise `a` itself, but only in blocks.
constexpr int kFewRows = 64;

void CheckOperand(Arg values, Arg scale) {
  CheckDType(values, {DType::kE4M3, DType::kBFloat16, DType::kFloat16});
  if (values.tensor->dtype == DType::kE4M3) return CheckFp8Scale(values, scale);
  if (scale.tensor) {
    Fail<ValueError>(scale.name, " is given, expected None because ", values.name, " is ",
                     values.tensor->dtype, " and will be quantised");
  }
}

// Returns a scale for each 1 x 128 block.
TensorView CheckTokenScale(Arg a, Arg scale) {
  const TensorView& given = *scale.tensor;
  const Dims blocks = Fp8ScaleShape(a.tensor->shape, Fp8Block::k1x128);
  if (given.shape != blocks && (given.numel() == 1 || given.shape == blocks.With(-1, 1))) {
    return *BroadcastByRow(given, blocks);
  }
  CheckShape(scale, blocks, "one value, (..., 1) or (..., ceil(K / 128))");
  return given;
}

// `b` has the right rank.
Call Checked(const Fp8GemmArgs& args, const Groups& groups) {
  const Arg a{"a", args.a}, b{"b", args.b};
  const Arg a_scale{"a_scale", args.a_scale}, b_scale{"b_scale", args.b_scale};
  const bool has_stored_scale = SizeOf(args.a.dtype) == 2 && args.a_scale &&
                                args.a_scale->numel() == 1 && args.a_scale->rank() <= 1;
  if (has_stored_scale) {
    CheckDType(a, {DType::kE4M3, DType::kBFloat16, DType::kFloat16});
    CheckFp8Scale(a, a_scale);
  } else {
    CheckOperand(a, a_scale);
  }
  CheckOperand(b, b_scale);
  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  const int64_t k = args.a.shape[-1];
  CheckShape(b, args.b.shape.With(-1, k),
             groups ? "(E, N, K) with the K of a" : "(N, K) with the K of a");
  CheckExtent("a", "rows", RowCount(args.a));  // Before its scales are blamed.

  Call call = CallOf(groups ? "fp8_grouped_gemm" : "fp8_gemm", Variants(), args);
  if (args.a_scale) call.a_scale = CheckTokenScale(a, a_scale);
  if (args.b_scale) call.b_scale = CheckFp8WeightScale(b, b_scale);
  call.groups = groups;
  call.a_format = args.a.dtype == DType::kE4M3 ? kFp8 : Format{args.a.dtype}, call.b_format = kFp8;
  // Scales that were given for blocks stay so, even if they are all the same memory.
  const bool b_spans_k = args.b_scale && k > kBlockK && args.b_scale->shape != call.b_scale->shape;
  if (has_stored_scale) {
    call.a_block = Fp8Block::kTensor;
  } else if (!args.a_scale && b_spans_k && !groups && !args.batch_invariant &&
             RowCount(args.a) > kFewRows) {
    call.a_block = Fp8Block::kRow;
  }
  call.scales_span_k = b_spans_k && (args.a_scale ? args.a_scale->shape != call.a_scale->shape
                                                  : call.a_block == Fp8Block::kRow);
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
  const Groups groups{args.offsets, args.counts, args.row_experts, args.alignment};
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
    AddWholeSumVariants(rows);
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
