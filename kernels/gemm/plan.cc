#include "kernels/gemm/plan.h"

#include <utility>

#include "kernels/gemm/simt/simt.h"

#ifdef WARPKILN_GEMM_SM90
#include "kernels/gemm/sm90/variants.h"
#endif
#ifdef WARPKILN_GEMM_AMD
#include "kernels/gemm/amd/variants.h"
#endif

#ifdef WARPKILN_GEMM_SM80
#include "kernels/gemm/sm80/variants.h"
#endif

namespace warpkiln::gemm {

std::span<const Variant> Variants() {
  static const std::vector<Variant> table = [] {
    std::vector<Variant> rows;
#ifdef WARPKILN_GEMM_SM90
    hopper::AddStreamVariants(rows);
    hopper::AddTileVariants(rows);
#endif
#ifdef WARPKILN_GEMM_AMD
    AddAmdVariants(rows);
#endif
#ifdef WARPKILN_GEMM_SM80
    AddSm80Variants(rows);
#endif
    rows.push_back(SimtVariant());
    rows.push_back(
        {.name = kCuinfer, .refusal = [](const Problem&, const DeviceFacts&) -> const char* {
           return "it needs an Iluvatar GPU";
         }});
    return rows;
  }();
  return table;
}

TensorView OrientedB(const GemmArgs& args, bool kn) {
  TensorView b = args.b;
  if (kn == args.trans_b) {
    std::swap(b.shape[-2], b.shape[-1]);
    std::swap(b.strides[-2], b.strides[-1]);
  }
  return b;
}

std::optional<MatrixStack> StackOf(const TensorView& tensor, const GemmArgs& args) {
  if (args.b.rank() == 3) return MatrixStack::Of(tensor);
  const Rows rows(tensor);
  if (!rows.is_matrix()) return std::nullopt;
  return MatrixStack{rows.matrix()};
}

Problem Describe(const GemmArgs& args) {
  const auto is_aligned = [&](const TensorView& tensor) {
    const std::optional<MatrixStack> stack = StackOf(tensor, args);
    return stack && IsAligned(*stack);
  };
  const TensorView nk = OrientedB(args, false);
  const bool nk_is_aligned = is_aligned(nk);
  const bool kn_is_aligned = !nk_is_aligned && is_aligned(OrientedB(args, true));
  const bool is_closer_along_n = nk.shape[-2] > 1 && nk.strides[-2] < nk.strides[-1];
  const int batch = args.b.rank() == 3 ? args.b.shape[0] : 1;
  return {
      .batch = batch,
      .m = int(RowCount(args.a) / batch),
      .n = int(nk.shape[-2]),
      .k = int(nk.shape[-1]),
      .dtype = args.a.dtype,
      .out_dtype = args.out.dtype,
      .a_is_aligned = is_aligned(args.a),
      .b_is_aligned = nk_is_aligned || kn_is_aligned,
      .b_is_kn = !nk_is_aligned && (kn_is_aligned || is_closer_along_n),
      .has_acc = args.acc.has_value(),
  };
}

}  // namespace warpkiln::gemm
