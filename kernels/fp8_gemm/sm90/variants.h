// The Hopper rows of the variant table.
#pragma once

#include <vector>

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

void AddStreamVariants(std::vector<Variant>& table);
void AddTileVariants(std::vector<Variant>& table);

}  // namespace warpkiln::fp8_gemm
