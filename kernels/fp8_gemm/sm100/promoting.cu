#include "kernels/fp8_gemm/sm100/promoting.cuh"

namespace warpkiln::matmul::fp8 {

void LaunchPromoting(const Operands& op, const Schedule& schedule, Stream stream) {
  Promoting::Launch(op, schedule, stream);
}

}  // namespace warpkiln::matmul::fp8
