// The order in which persistent blocks take output tiles.
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/common/math.h"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln::matmul {

// A cell is the one or two tiles that a cluster computes at once. Cells are numbered down the
// columns of a band of rows, so that those in flight form a patch that shares its operands in L2.
//
// The way to a block's first tile delays its first load, so the host does what it can of it.
struct TileOrder {
  // `pair` is 2 where neighbours along M share their weights, which only a dense product's can.
  // With no pair, the blocks of a cluster all take one tile. A batch's products follow each other.
  TileOrder(const RowTiles& rows, int column_tiles, int pair, int band_rows, int batch = 1)
      : rows(rows),
        pair(pair),
        layer_cells(CeilDiv(rows.rows, (rows.list ? 1 : rows.height) * pair)),
        most_cells_m(batch * layer_cells.value()),
        cells_n(column_tiles),
        band(std::clamp(most_cells_m, 1, std::max(band_rows / (rows.height * pair), 1))),
        band_cells(band.value() * cells_n) {}

  // Calls body(row tile, column tile's index) for this block's tiles. For groups, it may be called
  // only after AwaitPreviousKernel(). The second tile of a pair may lie outside the output; its
  // block still loads its share.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    const uint32_t cells_m = rows.list ? rows.count() : most_cells_m;
#pragma unroll 1
    for (uint32_t cell = sm90::ClusterIndex(); cell < cells_m * cells_n;
         cell += cute::cluster_grid_dims().x) {
      const auto [bands, in_band] = band_cells.Divide(cell);
      const uint32_t top = bands * band.value(), left = cells_m - top;
      auto [across, down] = band.Divide(in_band);
      if (left < band.value()) [[unlikely]] {
        across = in_band / left, down = in_band % left;
      }
      const auto [layer, in_layer] = layer_cells.Divide(top + down);
      RowTile tile = rows[in_layer * pair + (blockIdx.x & (pair - 1))];
      tile.expert += layer;
      body(tile, across);
    }
  }

  RowTiles rows;
  int pair;
  Divisor layer_cells;  // Along M, in one product of a batch.
  int most_cells_m, cells_n;
  Divisor band, band_cells;  // A band's height and area, in cells.
};

}  // namespace warpkiln::matmul
