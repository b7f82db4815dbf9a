// The tiles of more than 128 columns.
#include "kernels/gemm/sm90/tile_mainloop.cuh"

namespace warpkiln::matmul::halves {

void AddWideTileVariants(Table& table) {
  AddTiles<128, 256>(table);
#ifndef WARPKILN_FAST_BUILD
  AddTiles<128, 240, 192, 176, 144>(table);
  AddTile<128, 256, /*kGated=*/true>(table);
#endif
}

}  // namespace warpkiln::matmul::halves
