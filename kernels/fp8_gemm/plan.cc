#include "kernels/fp8_gemm/plan.h"

#include "kernels/fp8_gemm/simt/simt.h"
#include "kernels/runtime/tensor_map.h"

#ifdef WARPKILN_FP8_GEMM_SM90
#include "kernels/fp8_gemm/sm90/variants.h"
#endif

#ifdef WARPKILN_FP8_GEMM_AMD
#include "kernels/fp8_gemm/amd/variants.h"
#endif

namespace warpkiln::fp8_gemm {
namespace {

bool SuitsTma(const TensorView& tensor) {
  const Rows rows(tensor);
  return rows.is_matrix() && TmaCanAddress(rows.matrix());
}

}  // namespace

std::span<const Variant> Variants() {
  static const std::vector<Variant> table = [] {
    std::vector<Variant> rows;
#ifdef WARPKILN_FP8_GEMM_SM90
    AddStreamVariants(rows);
    AddTileVariants(rows);
#endif
#ifdef WARPKILN_FP8_GEMM_AMD
    AddAmdVariants(rows);
#endif
    rows.push_back(SimtVariant());
    return rows;
  }();
  return table;
}

Problem Describe(const Fp8GemmArgs& args, const Groups& groups) {
  const int m = RowCount(args.a), n = args.b.shape[-2];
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
  };
}

}  // namespace warpkiln::fp8_gemm
