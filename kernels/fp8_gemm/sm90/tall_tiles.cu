// The tiles of 128 rows and up to 128 columns.
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"

namespace warpkiln::matmul::fp8 {

void AddTallTileVariants(Table& table) {
  AddTile<128, 128>(table);
  AddTile<128, 128, /*kGated=*/true>(table);
  AddTile<128, 128, /*kGated=*/false, /*kRowScales=*/true>(table);
#ifndef WARPKILN_FAST_BUILD
  AddTiles<128, 64, 80, 96, 112>(table);
#endif
}

}  // namespace warpkiln::matmul::fp8
