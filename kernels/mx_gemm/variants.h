// The table of Microscaling kernels, and each back end's rows of it.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul::mx {

const Table& Variants();

void AddNarrowVariants(Table& table);
void AddHopperVariants(Table& table);
void AddTmemVariants(Table& table);
Variant AmdScaledVariant();
Variant AmdDecodingVariant();
void AddSm120Variants(Table& table);
void AddSm80Variants(Table& table);

}  // namespace warpkiln::matmul::mx
