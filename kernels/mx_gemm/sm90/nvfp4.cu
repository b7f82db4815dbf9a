#include "kernels/mx_gemm/sm90/kernel.cuh"

namespace warpkiln::matmul::mx {

template void LaunchHopper<MxFormat::kNvfp4>(const Operands&, const Schedule&, Stream);

}  // namespace warpkiln::matmul::mx
