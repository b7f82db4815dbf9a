#pragma once

#include "kernels/matmul/call.h"
#include "kernels/mx_gemm/mx_gemm.h"

namespace warpkiln::matmul::mx {

// It throws unless the arguments are valid.
Call Checked(const MxGemmArgs& args);

}  // namespace warpkiln::matmul::mx
