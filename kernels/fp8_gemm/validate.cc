#include "kernels/common/checks.h"
#include "kernels/fp8_gemm/plan.h"

namespace warpkiln {
namespace {

using fp8_gemm::kBlockK;

void CheckOperand(Arg values, Arg scale) {
  CheckDType(values, {DType::kE4M3, DType::kBFloat16, DType::kFloat16});
  CheckDType(scale, {DType::kFloat32, DType::kBFloat16, DType::kE8M0});
  const DType dtype = values.tensor->dtype;
  if (dtype == DType::kE4M3 && !scale.tensor) {
    Fail<ValueError>(scale.name, " is None, expected the scales of ", values.name, ", which is ",
                     dtype);
  }
  if (dtype != DType::kE4M3 && scale.tensor) {
    Fail<ValueError>(scale.name, " is given, expected None because ", values.name, " is ", dtype,
                     " and will be quantised");
  }
}

void CheckWeightScaleShape(const TensorView& scale, int64_t n, int64_t k_blocks) {
  const Dims per_block{CeilDiv(n, kBlockK), k_blocks}, per_row{n, k_blocks};
  if (scale.shape != per_block && scale.shape != per_row) {
    Fail<ValueError>("b_scale has shape ", scale.shape,
                     ", expected (ceil(N / 128), ceil(K / 128)) = ", per_block,
                     " or (N, ceil(K / 128)) = ", per_row);
  }
}

}  // namespace

void Validate(const Fp8GemmArgs& args) {
  const Arg a{"a", args.a}, b{"b", args.b}, bias{"bias", args.bias}, out{"out", args.out};
  const Arg a_scale{"a_scale", args.a_scale}, b_scale{"b_scale", args.b_scale};
  CheckOperand(a, a_scale);
  CheckOperand(b, b_scale);
  CheckDType(bias, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckDType(out, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});

  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  CheckRank(b, 2, 2, "(N, K)");
  const int64_t n = args.b.shape[0], k = args.a.shape[-1], k_blocks = CeilDiv(k, kBlockK);
  CheckShape(b, {n, k}, "(N, K) with the K of a");
  CheckExtent("a", "rows", RowCount(args.a));
  CheckExtent("a", "columns", k);
  CheckExtent("b", "rows", n);
  CheckShape(a_scale, args.a.shape.With(-1, k_blocks), "(..., ceil(K / 128))");
  if (args.b_scale) CheckWeightScaleShape(*args.b_scale, n, k_blocks);
  CheckShape(bias, {n}, "(N,)");
  CheckShape(out, args.a.shape.With(-1, n), "(..., N)");

  CheckMemory({a, b, a_scale, b_scale, bias, out});
  CheckWritable(out, {a, b, a_scale, b_scale, bias});
  if (!args.kernel.empty()) FindVariant(fp8_gemm::Variants(), args.kernel);
}

}  // namespace warpkiln
