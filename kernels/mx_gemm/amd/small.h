// The rows for small M, beside those of kernels/mx_gemm/variants.h.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul::mx {

Variant AmdScaledSmallVariant();
Variant AmdDecodingSmallVariant();

}  // namespace warpkiln::matmul::mx
