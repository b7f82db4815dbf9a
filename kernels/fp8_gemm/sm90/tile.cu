#include "kernels/fp8_gemm/sm90/tile_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"

namespace warpkiln::fp8_gemm {

void AddTileVariants(std::vector<Variant>& table) {
  table.push_back(TileVariant<TileShape{128, 128, false}>());
  table.push_back(TileVariant<TileShape{128, 128, false, true}>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(TileVariant<TileShape{64, 32, true}>());
  table.push_back(TileVariant<TileShape{64, 64, true}>());
  table.push_back(TileVariant<TileShape{64, 96, true}>());
  table.push_back(TileVariant<TileShape{64, 128, false}>());
  table.push_back(TileVariant<TileShape{128, 64, true}>());
  table.push_back(TileVariant<TileShape{128, 64, false}>());
  table.push_back(TileVariant<TileShape{128, 96, true}>());
  table.push_back(TileVariant<TileShape{128, 128, true}>());
  table.push_back(TileVariant<TileShape{128, 160, false}>());
  table.push_back(TileVariant<TileShape{128, 192, true}>());
  table.push_back(TileVariant<TileShape{128, 192, false}>());
  table.push_back(TileVariant<TileShape{128, 224, false}>());
  table.push_back(TileVariant<TileShape{128, 256, false}>());
#endif
}

}  // namespace warpkiln::fp8_gemm
