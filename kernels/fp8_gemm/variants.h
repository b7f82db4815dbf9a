// The table of FP8 kernels, and each back end's rows of it.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul::fp8 {

inline constexpr int kBlockK = kFp8BlockSize;

const Table& Variants();

void AddStreamVariants(Table& table);
void AddShortTileVariants(Table& table);
void AddTallTileVariants(Table& table);
void AddWideTileVariants(Table& table);
void AddWholeSumVariants(Table& table);
void AddAmdVariants(Table& table);
void AddSm89Variants(Table& table);  // They multiply e4m3 as it is.
void AddSm80Variants(Table& table);  // They widen it to float16.

}  // namespace warpkiln::matmul::fp8
