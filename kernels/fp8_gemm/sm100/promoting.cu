#include "kernels/fp8_gemm/sm100/promoting.cuh"

namespace warpkiln::fp8_gemm {

void LaunchPromoting(const Operands& op, const Schedule& schedule, Stream stream) {
  Promoting::Launch(op, schedule, stream);
}

}  // namespace warpkiln::fp8_gemm
