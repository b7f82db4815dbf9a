#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/scan.cuh"
#include "kernels/matmul/row_tiles.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kThreads = 256;

struct ListParams {
  RowTiles tiles[2];
  int few_rows;
  const int* sizes;
  int64_t stride;
  int experts;
  bool are_offsets;
};

// A block for each list, with a thread for each group.
__global__ __launch_bounds__(kThreads) void ListRowTiles(const __grid_constant__ ListParams p) {
  using Scan = BlockScan<kThreads>;
  __shared__ Scan::TempStorage ends_scan, tiles_scan;
  const RowTiles tiles = blockIdx.x ? p.tiles[1] : p.tiles[0];
  const int height = tiles.height;
  const int limit = p.are_offsets ? tiles.rows : tiles.rows / p.experts;
  AwaitPreviousKernel();

  int last_end = 0, listed = 0;
  for (int first = 0; first < p.experts; first += kThreads) {
    const int expert = first + threadIdx.x;
    const int size = expert < p.experts ? min(max(p.sizes[expert * p.stride], 0), limit) : 0;
    int row, end_row;
    if (p.are_offsets) {
      int greatest;
      Scan(ends_scan).ExclusiveScan(
          size, row, last_end, [](int x, int y) { return max(x, y); }, greatest);
      end_row = max(row, size);
      last_end = max(last_end, greatest);
    } else {
      row = min(expert, p.experts - 1) * limit;
      end_row = row + size;
    }
    if (gridDim.x > 1 && (end_row - row > p.few_rows) != (blockIdx.x == 1)) end_row = row;
    int before, total;
    Scan(tiles_scan).ExclusiveSum(CeilDiv(end_row - row, height), before, total);
    for (RowTile* tile = tiles.list + 1 + listed + before; row < end_row; row += height) {
      *tile++ = {expert, row, min(row + height, end_row)};
    }
    listed += total;
    __syncthreads();
  }
  if (threadIdx.x == 0) tiles.list[0] = {0, listed, 0};
}

void LaunchListRowTiles(const Groups& groups, const RowTiles (&tiles)[2], int few_rows,
                        Stream stream) {
  const TensorView& sizes = groups.sizes();
  const ListParams params{
      {tiles[0], tiles[1]}, few_rows,         static_cast<const int*>(sizes.data),
      sizes.strides[0],     groups.experts(), groups.offsets.has_value()};
  NoteKernel("groups", "list_tiles");
  Launch<ListRowTiles>({.grid = tiles[1].list ? 2u : 1u, .threads = kThreads, .bridges = true},
                       params, stream);
}

}  // namespace warpkiln
