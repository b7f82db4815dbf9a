#pragma once

#include "kernels/fp8_gemm/fp8_gemm.h"
#include "kernels/matmul/call.h"

namespace warpkiln::matmul::fp8 {

// These throw unless the arguments are valid.
Call Checked(const Fp8GemmArgs& args);
Call Checked(const Fp8GroupedGemmArgs& args);

}  // namespace warpkiln::matmul::fp8
