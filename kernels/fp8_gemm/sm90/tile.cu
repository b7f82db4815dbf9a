#include "kernels/fp8_gemm/sm90/tile_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"

namespace warpkiln::fp8_gemm {

void AddTileVariants(std::vector<Variant>& table) {
  table.push_back(TileVariant<TileShape{128, 128}>());
  table.push_back(TileVariant<TileShape{128, 128, true}>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(TileVariant<TileShape{64, 32}>());
  table.push_back(TileVariant<TileShape{64, 64}>());
  table.push_back(TileVariant<TileShape{64, 96}>());
  table.push_back(TileVariant<TileShape{64, 128}>());
  table.push_back(TileVariant<TileShape{128, 64}>());
  table.push_back(TileVariant<TileShape{128, 96}>());
  table.push_back(TileVariant<TileShape{128, 160}>());
  table.push_back(TileVariant<TileShape{128, 192}>());
  table.push_back(TileVariant<TileShape{128, 224}>());
  table.push_back(TileVariant<TileShape{128, 256}>());
#endif
}

}  // namespace warpkiln::fp8_gemm
