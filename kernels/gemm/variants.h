// The table of 16-bit kernels, and each back end's rows of it.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul::halves {

// The row of Iluvatar's library. Its GPUs have no device facts, so it is chosen before planning.
inline constexpr char kCuinfer[] = "cuinfer";

const Table& Variants();

void AddStreamVariants(Table& table);
void AddNarrowTileVariants(Table& table);
void AddWideTileVariants(Table& table);
void AddAmdVariants(Table& table);
void AddSm80Variants(Table& table);

}  // namespace warpkiln::matmul::halves
