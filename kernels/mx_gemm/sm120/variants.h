// The block-scaled rows of the variant table for sm_120 and sm_121.
#pragma once

#include <vector>

#include "kernels/mx_gemm/variant.h"

namespace warpkiln::mx_gemm {

void AddSm120Variants(std::vector<Variant>& table);

}  // namespace warpkiln::mx_gemm
