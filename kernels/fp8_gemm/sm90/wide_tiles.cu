// The tiles of more than 128 columns.
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"

namespace warpkiln::matmul::fp8 {

void AddWideTileVariants(Table& table) {
#ifndef WARPKILN_FAST_BUILD
  AddTiles<128, 160, 192, 224, 256>(table);
  AddTile<128, 256, /*kGated=*/true>(table);
#endif
}

}  // namespace warpkiln::matmul::fp8
