// The tiles of 64 rows.
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"

namespace warpkiln::matmul::fp8 {

void AddShortTileVariants(Table& table) {
#ifndef WARPKILN_FAST_BUILD
  AddTiles<64, 32, 48, 64, 80, 96, 128>(table);
  AddTile<64, 64, /*kGated=*/true>(table);
  AddTile<64, 128, /*kGated=*/true>(table);
#endif
}

}  // namespace warpkiln::matmul::fp8
