#pragma once

#include "kernels/gemm/variant.h"

namespace warpkiln::gemm {

// Serves any problem on any NVIDIA GPU, without tensor cores.
Variant SimtVariant();

}  // namespace warpkiln::gemm
