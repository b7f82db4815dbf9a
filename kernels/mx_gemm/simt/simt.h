#pragma once

#include "kernels/mx_gemm/variant.h"

namespace warpkiln::mx_gemm {

// Serves any problem on any GPU, without tensor cores.
Variant SimtVariant();

}  // namespace warpkiln::mx_gemm
