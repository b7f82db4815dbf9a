#include "kernels/mx_gemm/sm100/scaled.cuh"
#include "kernels/mx_gemm/sm100/widening.cuh"

namespace warpkiln::matmul::mx {

void AddTmemVariants(Table& table) {
  table.push_back(ScaledVariant(LaunchScaled));
  table.push_back(WideningVariant(Widening::Launch));
}

}  // namespace warpkiln::matmul::mx
