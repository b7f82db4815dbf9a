// The Hopper rows of the variant table.
#pragma once

#include <vector>

#include "kernels/gemm/variant.h"

namespace warpkiln::gemm::hopper {

void AddStreamVariants(std::vector<Variant>& table);
void AddTileVariants(std::vector<Variant>& table);

}  // namespace warpkiln::gemm::hopper
