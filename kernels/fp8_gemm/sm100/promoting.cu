#include "kernels/fp8_gemm/sm100/powers_of_two.cuh"
#include "kernels/fp8_gemm/sm100/promoting.cuh"

namespace warpkiln::matmul::fp8 {

void LaunchPromoting(const Operands& op, const Schedule& schedule, Stream stream) {
  const bool are_e8m0 = op.a_scale.dtype == DType::kE8M0 && op.b_scale.first.dtype == DType::kE8M0;
  const auto launch =
      are_e8m0 ? sm100::LaunchTmemKernel<PowersOfTwo> : sm100::LaunchTmemKernel<Promoting>;
  launch({op, schedule}, schedule.blocks, stream);
}

}  // namespace warpkiln::matmul::fp8
