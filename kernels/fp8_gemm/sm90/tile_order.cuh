// The order in which persistent blocks take output tiles.
#pragma once

#include "kernels/common/math.h"

namespace warpkiln::fp8_gemm {

// A cell is the one or two tiles that a cluster computes at once. Cells are numbered down the
// columns of a band of rows, so that those in flight form a patch that shares its operands in L2.
struct TileOrder {
  int pair_m, pair_n, cluster;
  int cells_m, cells_n;
  int band;  // In cells.

  // Calls body(tile row, tile column) for this block's tiles. The second tile of a pair may lie
  // outside the output; its block still loads its share.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    const int shift = cluster - 1, rank = blockIdx.x & shift;
    for (uint32_t cell = blockIdx.x >> shift; cell < cells_m * cells_n;
         cell += gridDim.x >> shift) {
      const uint32_t top = cell / (band * cells_n) * band, in_band = cell - top * cells_n;
      const uint32_t height = min(band, cells_m - top);
      body((top + in_band % height) * pair_m + (rank & (pair_m - 1)),
           in_band / height * pair_n + (rank & (pair_n - 1)));
    }
  }
};

}  // namespace warpkiln::fp8_gemm
