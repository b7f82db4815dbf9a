#include "kernels/common/checks.h"
#include "kernels/matmul/call.h"

namespace warpkiln::matmul {

bool AreSameElements(const TensorView& x, const TensorView& y) {
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape[i] > 1 && x.strides[i] != y.strides[i]) return false;
  }
  return x.data == y.data && x.dtype == y.dtype;
}

void Validate(const Call& call) {
  const Groups& groups = call.groups;
  const Arg a{"a", call.a}, a_scale{"a_scale", call.a_scale}, b{"b", call.b};
  const Arg b_scale{"b_scale", call.b_scale}, bias{"bias", call.bias}, acc{"acc", call.acc};
  const Arg offsets{"offsets", groups.offsets}, counts{"counts", groups.counts};
  const Arg row_experts{"row_experts", groups.row_experts};
  const Arg global_scale{"b_global_scale", call.b_global_scale}, out{"out", call.out};
  for (const Arg& arg : {bias, acc, out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }

  const int64_t n = call.b.shape[-2];
  CheckExtent("a", "rows", RowCount(call.a));
  CheckExtent("a", "columns", call.a.shape[-1]);
  CheckExtent("b", "rows", n);
  if (call.activation > Activation::kRelu2) {
    Fail<ValueError>("activation is ", int(call.activation), ", expected a value of Activation");
  }
  const bool gated = IsGated(call.activation);
  if (gated && n % 2) {
    Fail<ValueError>("b has N = ", n, ", expected an even N, because activation takes a gate row",
                     " and an up row for each column of the result");
  }
  CheckShape(bias, groups ? Dims{call.b.shape[0], n} : Dims{n}, groups ? "(E, N)" : "(N,)");
  for (const Arg& arg : {acc, out}) {
    CheckShape(arg, call.a.shape.With(-1, gated ? n / 2 : n), gated ? "(..., N / 2)" : "(..., N)");
  }

  CheckMemory({a, b, a_scale, b_scale, global_scale, bias, acc, offsets, counts, row_experts, out});
  CheckWritable(out, {a, b, a_scale, b_scale, global_scale, bias, offsets, counts, row_experts});
  if (call.acc && !AreSameElements(*call.acc, call.out)) CheckWritable(out, {acc});
  if (!call.kernel.empty()) FindVariant(call.variants, call.kernel);
}

}  // namespace warpkiln::matmul
