// The order in which persistent blocks take output tiles.
#pragma once

#include "kernels/common/math.h"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln {

// A cell is the one or two tiles that a cluster computes at once. Cells are numbered down the
// columns of a band of rows, so that those in flight form a patch that shares its operands in L2.
struct TileOrder {
  // pair_m or pair_n is 2 where neighbours along that side share an operand. Only a dense product
  // can pair along M.
  TileOrder(const RowTiles& rows, int column_tiles, int pair_m, int pair_n, int band_rows)
      : rows(rows),
        pair_m(pair_m),
        pair_n(pair_n),
        cluster(pair_m * pair_n),
        cells_n(CeilDiv(column_tiles, pair_n)),
        band(band_rows / (rows.height * pair_m)) {}

  // Calls body(row tile, column tile's index) for this block's tiles, after AwaitPreviousKernel().
  // The second tile of a pair may lie outside the output; its block still loads its share.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    const int shift = cluster - 1, rank = blockIdx.x & shift;
    const uint32_t cells_m = (rows.count() + pair_m - 1) >> (pair_m - 1);
    for (uint32_t cell = blockIdx.x >> shift; cell < cells_m * cells_n;
         cell += gridDim.x >> shift) {
      const uint32_t top = cell / (band * cells_n) * band, in_band = cell - top * cells_n;
      const uint32_t height = min(band, cells_m - top);
      body(rows[(top + in_band % height) * pair_m + (rank & (pair_m - 1))],
           in_band / height * pair_n + (rank & (pair_n - 1)));
    }
  }

  RowTiles rows;
  int pair_m, pair_n, cluster;
  int cells_n;
  int band;  // In cells.
};

}  // namespace warpkiln
