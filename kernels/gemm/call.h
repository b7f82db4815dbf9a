#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/matmul/call.h"

namespace warpkiln::matmul::halves {

// It throws unless the arguments are valid.
Call Checked(const GemmArgs& args);

}  // namespace warpkiln::matmul::halves
