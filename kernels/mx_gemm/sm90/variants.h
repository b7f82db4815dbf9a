// The Hopper rows of the variant table.
#pragma once

#include <vector>

#include "kernels/mx_gemm/variant.h"

namespace warpkiln::mx_gemm {

void AddHopperVariants(std::vector<Variant>& table);

// Those of the narrow kernel, which AddHopperVariants includes.
void AddNarrowVariants(std::vector<Variant>& table);

}  // namespace warpkiln::mx_gemm
