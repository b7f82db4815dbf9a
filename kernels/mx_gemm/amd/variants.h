#pragma once

#include "kernels/mx_gemm/variant.h"

namespace warpkiln::mx_gemm {

Variant AmdScaledVariant();
Variant AmdDecodingVariant();

}  // namespace warpkiln::mx_gemm
