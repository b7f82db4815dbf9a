#pragma once

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

// Serves any problem on any GPU, without tensor cores.
Variant SimtVariant();

}  // namespace warpkiln::fp8_gemm
