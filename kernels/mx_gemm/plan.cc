#include "kernels/mx_gemm/plan.h"

#include "kernels/mx_gemm/amd/variants.h"
#include "kernels/mx_gemm/simt/simt.h"
#include "kernels/runtime/tensor_map.h"

#ifdef WARPKILN_MX_GEMM_SM90
#include "kernels/mx_gemm/sm90/variants.h"
#endif

#ifdef WARPKILN_MX_GEMM_SM100
#include "kernels/mx_gemm/sm100/variants.h"
#endif

#ifdef WARPKILN_MX_GEMM_SM80
#include "kernels/mx_gemm/sm80/variants.h"
#endif

#ifdef WARPKILN_MX_GEMM_SM120
#include "kernels/mx_gemm/sm120/variants.h"
#endif

namespace warpkiln::mx_gemm {

std::span<const Variant> Variants() {
  static const std::vector<Variant> table = [] {
    std::vector<Variant> rows;
#ifdef WARPKILN_MX_GEMM_SM90
    AddHopperVariants(rows);
#endif
#ifdef WARPKILN_MX_GEMM_SM100
    AddTmemVariants(rows);
#endif
#ifdef WARPKILN_MX_GEMM_AMD_SCALED
    rows.push_back(AmdScaledVariant());
#endif
#ifdef WARPKILN_MX_GEMM_AMD_DECODING
    rows.push_back(AmdDecodingVariant());
#endif
#ifdef WARPKILN_MX_GEMM_SM120
    AddSm120Variants(rows);
#endif
#ifdef WARPKILN_MX_GEMM_SM80
    AddSm80Variants(rows);
#endif
    rows.push_back(SimtVariant());
    return rows;
  }();
  return table;
}

Problem Describe(const MxGemmArgs& args) {
  const Groups groups = GroupsOf(args);
  const MxFormat format = ResolveFormat({"b", args.b}, args.b_format, "b_format");
  const int m = RowCount(args.a);
  const bool a_is_mx = SizeOf(args.a.dtype) == 1;
  const MatrixStack b = MatrixStack::Of(args.b);
  return {
      .m = m,
      .n = int(args.b.shape[-2]),
      .k = int(args.b.shape[-1] * ValuesPerByte(format)),
      .experts = groups ? groups.experts() : 0,
      .max_group_rows = groups ? MaxGroupRows(args.a) : m,
      .format = format,
      .b_suits_tma = TmaCanAddress(b),
      .a_is_float16 = args.a.dtype == DType::kFloat16,
      .a_is_mx = a_is_mx,
      .a_format = a_is_mx ? ResolveFormat({"a", args.a}, args.a_format, "a_format") : format,
      .b_aligned_to_32 = b.first.RowsAlignedTo(32) && b.layer_stride % 32 == 0,
  };
}

}  // namespace warpkiln::mx_gemm
