#include "kernels/gemm/call.h"
#include "kernels/gemm/cuinfer/cuinfer.h"
#include "kernels/gemm/variants.h"
#include "kernels/matmul/plan.h"

#ifdef WARPKILN_GEMM_SM100
#include "kernels/gemm/sm100/variants.h"
#endif

namespace warpkiln {
namespace matmul::halves {

Call Checked(const GemmArgs& args) {
  const Arg a{"a", args.a}, b{"b", args.b};
  CheckDType(a, {DType::kBFloat16, DType::kFloat16});
  if (args.b.dtype != args.a.dtype) {
    Fail<TypeError>("b has dtype ", args.b.dtype, ", expected ", args.a.dtype, " like a");
  }
  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  CheckRank(b, 2, 3, args.trans_b ? "(N, K) or (B, N, K)" : "(K, N) or (B, K, N)");
  const Dims b_shape = args.b.shape.With(args.trans_b ? -1 : -2, args.a.shape[-1]);
  if (args.b.rank() == 3) {
    CheckRank(a, 3, 3, "(B, M, K) because b is a batch");
    CheckShape(
        b, b_shape.With(0, args.a.shape[0]),
        args.trans_b ? "(B, N, K) with the B and K of a" : "(B, K, N) with the B and K of a");
  } else {
    CheckShape(b, b_shape, args.trans_b ? "(N, K) with the K of a" : "(K, N) with the K of a");
  }
  if (!args.trans_b) CheckExtent("b", "columns", args.b.shape[-1]);
  CheckMemory({a, b});  // Before the strides of b are swapped.

  Call call = CallOf("gemm", Variants(), args);
  if (!args.trans_b) call.b = Transposed(args.b);
  call.a_format = call.b_format = {args.a.dtype};
  Validate(call);
  // A batch that shares one b is one product with more rows, if they have one stride.
  const auto merges = [](const TensorView& tensor) { return Rows(tensor).is_matrix(); };
  if (call.is_batch() && call.has_work() && call.b.strides[0] == 0 && merges(call.a) &&
      merges(call.out) && (!call.acc || merges(*call.acc))) {
    call.b.shape = {call.b.shape[1], call.b.shape[2]};
    call.b.strides = {call.b.strides[1], call.b.strides[2]};
  }
  return call;
}

const Table& Variants() {
  static const Table table = [] {
    Table rows;
#ifdef WARPKILN_GEMM_SM90
    AddStreamVariants(rows);
    AddWideTileVariants(rows);
    AddNarrowTileVariants(rows);
#endif
#ifdef WARPKILN_GEMM_SM100
    AddTmemVariants(rows);
#endif
#ifdef WARPKILN_GEMM_AMD
    AddAmdVariants(rows);
#endif
#ifdef WARPKILN_GEMM_SM80
    AddSm80Variants(rows);
#endif
    rows.push_back(SimtVariant());
    rows.push_back({kCuinfer, [](auto&, auto&) { return "it needs an Iluvatar GPU"; }});
    return WithPasses(rows);
  }();
  return table;
}

}  // namespace matmul::halves

using matmul::halves::Checked;

void Gemm(const GemmArgs& args, Stream stream) {
  const matmul::Call call = Checked(args);
  cuinfer::IsChosen(call) ? cuinfer::Run(call, stream) : matmul::Run(call, stream);
}

size_t GemmWorkspaceBytes(const GemmArgs& args) {
  const matmul::Call call = Checked(args);
  return cuinfer::IsChosen(call) ? 0 : WorkspaceBytes(call);
}

void Validate(const GemmArgs& args) { Checked(args); }

std::vector<std::string> GemmKernels() {
  return VariantNames<matmul::Variant>(matmul::halves::Variants());
}

}  // namespace warpkiln
