#include "kernels/common/checks.h"
#include "kernels/matmul/accumulator.h"
#include "kernels/mx_gemm/plan.h"

namespace warpkiln {
namespace {

// Returns K.
int64_t CheckActivations(const MxGemmArgs& args) {
  const Arg a{"a", args.a};
  CheckDType(a, {DType::kBFloat16, DType::kFloat16, DType::kE4M3, DType::kE5M2, DType::kE2M1x2,
                 DType::kUInt8});
  if (SizeOf(args.a.dtype) == 1) {
    const MxFormat format = ResolveFormat(a, args.a_format, "a_format");
    return CheckMxBlocks(a, {"a_scale", args.a_scale}, format)[-1];
  }
  if (args.a_scale || args.a_format) {
    Fail<ValueError>(args.a_scale ? "a_scale" : "a_format",
                     " is given, expected None because a is ", args.a.dtype,
                     " and is used as it is");
  }
  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  CheckExtent("a", "rows", RowCount(args.a));
  return args.a.shape[-1];
}

// Returns K.
int64_t CheckWeights(Arg b, Arg b_scale, std::optional<MxFormat> format) {
  return CheckMxBlocks(b, b_scale, ResolveFormat(b, format, "b_format"))[-1];
}

}  // namespace

void ValidateMxWeights(const TensorView& b, const std::optional<TensorView>& b_scale,
                       std::optional<MxFormat> b_format) {
  CheckRank({"b", b}, 2, 3, "(N, K) or (E, N, K)");
  CheckWeights({"b", b}, {"b_scale", b_scale}, b_format);
  CheckMemory({{"b", b}, {"b_scale", b_scale}});
}

void Validate(const MxGemmArgs& args) {
  const Arg a{"a", args.a}, b{"b", args.b}, bias{"bias", args.bias}, out{"out", args.out};
  const Arg a_scale{"a_scale", args.a_scale}, b_scale{"b_scale", args.b_scale};
  const Arg acc{"acc", args.acc}, offsets{"offsets", args.offsets}, counts{"counts", args.counts};
  const Groups groups = mx_gemm::GroupsOf(args);
  for (const Arg& arg : {bias, acc, out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }

  const int64_t k = CheckActivations(args);
  if (groups) {
    CheckRank(b, 3, 3, "(E, N, K) with offsets or counts");
    CheckGroups(groups, args.a, args.b.shape[0]);
  } else {
    CheckRank(b, 2, 2, "(N, K), or else offsets or counts");
  }
  if (const int64_t b_k = CheckWeights(b, b_scale, args.b_format); b_k != k) {
    Fail<ValueError>("b has shape ", args.b.shape, ", which is K = ", b_k,
                     ", expected the K of a = ", k);
  }
  const int64_t n = args.b.shape[-2];
  CheckExtent("b", "rows", n);
  CheckShape(bias, groups ? Dims{groups.experts(), n} : Dims{n}, groups ? "(E, N)" : "(N,)");
  CheckShape(acc, args.a.shape.With(-1, n), "(..., N)");
  CheckShape(out, args.a.shape.With(-1, n), "(..., N)");

  CheckMemory({a, b, a_scale, b_scale, bias, acc, offsets, counts, out});
  CheckWritable(out, {a, b, a_scale, b_scale, bias, offsets, counts});
  CheckAccumulator(args.acc, args.out);
  if (!args.kernel.empty()) FindVariant(mx_gemm::Variants(), args.kernel);
}

}  // namespace warpkiln
