#pragma once

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

void AddAmdVariants(std::vector<Variant>& rows);

}  // namespace warpkiln::fp8_gemm
