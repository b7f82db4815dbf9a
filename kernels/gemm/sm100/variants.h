// The rows of the variant table for chips with tensor memory.
#pragma once

#include "kernels/gemm/variants.h"

namespace warpkiln::matmul::halves {

void AddTmemVariants(Table& table);

}  // namespace warpkiln::matmul::halves
