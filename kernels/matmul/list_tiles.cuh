#pragma once

#include "kernels/device/scan.cuh"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln {

// A whole block fills one of the lists, with a thread for each group. All its threads call
// rows_of(group) at once, which gives that group as one tall tile; past the last, an empty one.
template <int kThreads, class RowsOfGroup>
__device__ __forceinline__ void ListTiles(const RowTileLists& lists, bool second, int groups,
                                          RowsOfGroup rows_of) {
  using Scan = BlockScan<kThreads>;
  __shared__ typename Scan::TempStorage scan;
  const RowTiles tiles = second ? lists.tiles[1] : lists.tiles[0];
  const int height = tiles.height;
  int listed = 0;
  for (int first = 0; first < groups; first += kThreads) {
    auto [expert, row, end_row] = rows_of(first + threadIdx.x);
    if (lists.count() > 1 && (end_row - row > lists.few_rows) != second) end_row = row;
    int before, total;
    Scan(scan).ExclusiveSum(CeilDiv(end_row - row, height), before, total);
    for (RowTile* tile = tiles.list + 1 + listed + before; row < end_row; row += height) {
      *tile++ = {expert, row, min(row + height, end_row)};
    }
    listed += total;
    __syncthreads();
  }
  if (threadIdx.x == 0) tiles.list[0] = {0, listed, 0};
}

}  // namespace warpkiln
