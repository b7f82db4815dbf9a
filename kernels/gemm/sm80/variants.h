// The mma.sync rows of the variant table, for sm_80 and every later chip.
#pragma once

#include <vector>

#include "kernels/gemm/variant.h"

namespace warpkiln::gemm {

void AddSm80Variants(std::vector<Variant>& table);

}  // namespace warpkiln::gemm
