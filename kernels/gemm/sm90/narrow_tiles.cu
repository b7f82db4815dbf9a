// The tiles of up to 128 columns, which can split K.
#include "kernels/gemm/sm90/tile_mainloop.cuh"

namespace warpkiln::matmul::halves {

void AddNarrowTileVariants(Table& table) {
#ifndef WARPKILN_FAST_BUILD
  AddTiles<128, 128, 96, 64>(table);
  AddTiles<64, 128, 96, 64>(table);
  AddTile<128, 128, /*kGated=*/true>(table);
#endif
}

}  // namespace warpkiln::matmul::halves
