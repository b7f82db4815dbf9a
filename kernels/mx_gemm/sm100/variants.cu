#include "kernels/mx_gemm/sm100/scaled.cuh"
#include "kernels/mx_gemm/sm100/widening.cuh"

namespace warpkiln::mx_gemm {

void AddTmemVariants(std::vector<Variant>& table) {
  table.push_back(ScaledVariant(LaunchScaled));
  table.push_back(WideningVariant(Widening::Launch));
}

}  // namespace warpkiln::mx_gemm
