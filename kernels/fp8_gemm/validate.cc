#include "kernels/common/checks.h"
#include "kernels/fp8_gemm/plan.h"
#include "kernels/quantize/fp8_layout.h"

namespace warpkiln {
namespace {

using fp8_gemm::kBlockK;

void CheckOperand(Arg values, Arg scale) {
  CheckDType(values, {DType::kE4M3, DType::kBFloat16, DType::kFloat16});
  if (values.tensor->dtype == DType::kE4M3) return CheckFp8Scale(values, scale);
  if (scale.tensor) {
    Fail<ValueError>(scale.name, " is given, expected None because ", values.name, " is ",
                     values.tensor->dtype, " and will be quantised");
  }
}

// `b` has the right rank.
void CheckProduct(const Fp8GemmArgs& args, const Groups& groups) {
  const Arg a{"a", args.a}, b{"b", args.b}, bias{"bias", args.bias}, out{"out", args.out};
  const Arg a_scale{"a_scale", args.a_scale}, b_scale{"b_scale", args.b_scale};
  const Arg offsets{"offsets", groups.offsets}, counts{"counts", groups.counts};
  CheckOperand(a, a_scale);
  CheckOperand(b, b_scale);
  CheckDType(bias, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckDType(out, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});

  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  const int64_t n = args.b.shape[-2], k = args.a.shape[-1];
  CheckShape(b, args.b.shape.With(-1, k),
             groups ? "(E, N, K) with the K of a" : "(N, K) with the K of a");
  CheckExtent("a", "rows", RowCount(args.a));
  CheckExtent("a", "columns", k);
  CheckExtent("b", "rows", n);
  CheckShape(a_scale, args.a.shape.With(-1, CeilDiv(k, kBlockK)), "(..., ceil(K / 128))");
  if (args.b_scale) CheckFp8WeightScale(b, b_scale);
  CheckShape(bias, groups ? Dims{groups.experts(), n} : Dims{n}, groups ? "(E, N)" : "(N,)");
  CheckShape(out, args.a.shape.With(-1, n), "(..., N)");

  CheckMemory({a, b, a_scale, b_scale, bias, out, offsets, counts});
  CheckWritable(out, {a, b, a_scale, b_scale, bias, offsets, counts});
  if (!args.kernel.empty()) FindVariant(fp8_gemm::Variants(), args.kernel);
}

}  // namespace

void Validate(const Fp8GemmArgs& args) {
  CheckRank({"b", args.b}, 2, 2, "(N, K)");
  CheckProduct(args, {});
}

void Validate(const Fp8GroupedGemmArgs& args) {
  // Quantising every expert on the way would take a workspace as large as the weights.
  CheckDType({"b", args.b}, {DType::kE4M3});
  CheckRank({"b", args.b}, 3, 3, "(E, N, K)");
  const Groups groups{args.offsets, args.counts};
  CheckGroups(groups, args.a, args.b.shape[0]);
  CheckProduct(args, groups);
}

}  // namespace warpkiln
