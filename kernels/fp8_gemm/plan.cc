#include "kernels/fp8_gemm/plan.h"

#include "kernels/fp8_gemm/simt/simt.h"
#include "kernels/runtime/tensor_map.h"

#ifdef WARPKILN_FP8_GEMM_SM90
#include "kernels/fp8_gemm/sm90/variants.h"
#endif

#ifdef WARPKILN_FP8_GEMM_SM100
#include "kernels/fp8_gemm/sm100/variants.h"
#endif

#ifdef WARPKILN_FP8_GEMM_AMD
#include "kernels/fp8_gemm/amd/variants.h"
#endif

#if defined(WARPKILN_FP8_GEMM_SM80) || defined(WARPKILN_FP8_GEMM_SM89)
#include "kernels/fp8_gemm/sm80/variants.h"
#endif

namespace warpkiln::fp8_gemm {
namespace {

bool SuitsTma(const TensorView& tensor) {
  const Rows rows(tensor);
  return rows.is_matrix() && TmaCanAddress(rows.matrix());
}

// An operand with no scale is quantised, to float32 scales.
bool IsFloat32OrAbsent(const std::optional<TensorView>& scale) {
  return !scale || scale->dtype == DType::kFloat32;
}

}  // namespace

std::span<const Variant> Variants() {
  static const std::vector<Variant> table = [] {
    std::vector<Variant> rows;
#ifdef WARPKILN_FP8_GEMM_SM90
    AddStreamVariants(rows);
    AddTileVariants(rows);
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
    return rows;
  }();
  return table;
}

Problem Describe(const Fp8GemmArgs& args, const Groups& groups) {
  const int m = RowCount(args.a), n = args.b.shape[-2];
  const Rows out(args.out);
  return {
      .m = m,
      .n = n,
      .k = int(args.b.shape[-1]),
      .experts = groups ? groups.experts() : 0,
      .max_group_rows = groups ? MaxGroupRows(args.a) : m,
      .a_is_16bit = !args.a_scale,
      .a_suits_tma = SuitsTma(args.a),
      .b_suits_tma = !args.b_scale || TmaCanAddress(MatrixStack::Of(args.b)),
      .b_has_row_scales = args.b_scale && n > 1 && args.b_scale->shape[-2] == n,
      .batch_invariant = args.batch_invariant,
      .has_bias = args.bias.has_value(),
      .scales_are_float32 = IsFloat32OrAbsent(args.a_scale) && IsFloat32OrAbsent(args.b_scale),
      .out_is_aligned_bfloat16 =
          args.out.dtype == DType::kBFloat16 && out.is_matrix() && TmaCanStore(out.matrix(), n),
  };
}

}  // namespace warpkiln::fp8_gemm
