// The mma.sync rows of the variant table.
#pragma once

#include <vector>

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

void AddSm80Variants(std::vector<Variant>& table);  // They widen e4m3 to float16.
void AddSm89Variants(std::vector<Variant>& table);  // They multiply it as it is.

}  // namespace warpkiln::fp8_gemm
