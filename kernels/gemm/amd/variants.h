#pragma once

#include "kernels/gemm/variant.h"

namespace warpkiln::gemm {

void AddAmdVariants(std::vector<Variant>& rows);

}  // namespace warpkiln::gemm
