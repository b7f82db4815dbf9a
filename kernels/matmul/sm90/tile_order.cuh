// The order in which persistent blocks take output tiles.
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/common/math.h"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln {

// A cell is the one or two tiles that a cluster computes at once. Cells are numbered down the
// columns of a band of rows, so that those in flight form a patch that shares its operands in L2.
struct TileOrder {
  // pair_m or pair_n is 2 where neighbours along that side share an operand. Only a dense product
  // can pair along M. With no pair, `splits` blocks may take one tile, each for a part of K.
  TileOrder(const RowTiles& rows, int column_tiles, int pair_m, int pair_n, int band_rows,
            int splits = 1)
      : rows(rows),
        pair_m(pair_m),
        pair_n(pair_n),
        cluster(pair_m * pair_n),
        splits(splits),
        cells_n(CeilDiv(column_tiles, pair_n)),
        band(std::clamp(CeilDiv(rows.rows, (rows.list ? 1 : rows.height) * pair_m), 1,
                        std::max(band_rows / (rows.height * pair_m), 1))),
        band_cells(band.value() * cells_n),
        sharers(cluster * splits) {}

  // Calls body(row tile, column tile's index) for this block's tiles. For groups, it may be called
  // only after AwaitPreviousKernel(). The second tile of a pair may lie outside the output; its
  // block still loads its share.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    const int rank = blockIdx.x & (cluster - 1);
    const uint32_t cells_m = (rows.count() + pair_m - 1) >> (pair_m - 1);
    const uint32_t step = sharers.Divide(gridDim.x).quotient;
    for (uint32_t cell = sharers.Divide(blockIdx.x).quotient; cell < cells_m * cells_n;
         cell += step) {
      const auto [bands, in_band] = band_cells.Divide(cell);
      const uint32_t top = bands * band.value(), left = cells_m - top;
      const auto [across, down] = left >= band.value()
                                      ? band.Divide(in_band)
                                      : Divisor::Result{in_band / left, in_band % left};
      body(rows[(top + down) * pair_m + (rank & (pair_m - 1))],
           across * pair_n + (rank & (pair_n - 1)));
    }
  }

  __device__ int split_rank() const {
    return splits > 1 ? sharers.Divide(blockIdx.x).remainder : 0;
  }

  RowTiles rows;
  int pair_m, pair_n, cluster;
  int splits;
  int cells_n;
  Divisor band, band_cells;  // A band's height and area, in cells.
  Divisor sharers;           // Blocks that take one cell.
};

}  // namespace warpkiln
