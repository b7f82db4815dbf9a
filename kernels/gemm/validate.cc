#include "kernels/common/checks.h"
#include "kernels/gemm/plan.h"
#include "kernels/matmul/accumulator.h"

namespace warpkiln {

void Validate(const GemmArgs& args) {
  const Arg a{"a", args.a}, b{"b", args.b}, acc{"acc", args.acc}, out{"out", args.out};
  CheckDType(a, {DType::kBFloat16, DType::kFloat16});
  if (args.b.dtype != args.a.dtype) {
    Fail<TypeError>("b has dtype ", args.b.dtype, ", expected ", args.a.dtype, " like a");
  }
  for (const Arg& arg : {acc, out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }

  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  CheckRank(b, 2, 3, args.trans_b ? "(N, K) or (B, N, K)" : "(K, N) or (B, K, N)");
  const int64_t k = args.a.shape[-1], n = args.b.shape[args.trans_b ? -2 : -1];
  const Dims b_shape = args.b.shape.With(args.trans_b ? -1 : -2, k);
  if (args.b.rank() == 3) {
    CheckRank(a, 3, 3, "(B, M, K) because b is a batch");
    CheckShape(
        b, b_shape.With(0, args.a.shape[0]),
        args.trans_b ? "(B, N, K) with the B and K of a" : "(B, K, N) with the B and K of a");
  } else {
    CheckShape(b, b_shape, args.trans_b ? "(N, K) with the K of a" : "(K, N) with the K of a");
  }
  CheckExtent("a", "rows", RowCount(args.a));
  CheckExtent("a", "columns", k);
  CheckExtent("b", args.trans_b ? "rows" : "columns", n);
  CheckShape(acc, args.a.shape.With(-1, n), "(..., N)");
  CheckShape(out, args.a.shape.With(-1, n), "(..., N)");

  CheckMemory({a, b, acc, out});
  CheckWritable(out, {a, b});
  CheckAccumulator(args.acc, args.out);
  if (!args.kernel.empty()) FindVariant(gemm::Variants(), args.kernel);
}

}  // namespace warpkiln
