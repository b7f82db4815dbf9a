#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/matmul/list_tiles.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kThreads = 256;

struct ListParams {
  RowTileLists lists;
  const int* sizes;
  int64_t stride;
  int experts;
  bool are_offsets;
};

// A block for each list.
__global__ __launch_bounds__(kThreads) void ListRowTiles(const __grid_constant__ ListParams p) {
  using Scan = BlockScan<kThreads>;
  __shared__ Scan::TempStorage scan;
  const int rows = p.lists.tiles[0].rows, limit = p.are_offsets ? rows : rows / p.experts;
  AwaitPreviousKernel();

  int last_end = 0;
  ListTiles<kThreads>(p.lists, blockIdx.x, p.experts, [&](int expert) -> int2 {
    const int size = expert < p.experts ? min(max(p.sizes[expert * p.stride], 0), limit) : 0;
    if (!p.are_offsets) {
      const int row = min(expert, p.experts - 1) * limit;
      return {row, row + size};
    }
    int row, greatest;
    Scan(scan).ExclusiveScan(size, row, last_end, [](int x, int y) { return max(x, y); }, greatest);
    last_end = max(last_end, greatest);
    return {row, max(row, size)};
  });
}

void LaunchListRowTiles(const Groups& groups, const RowTileLists& lists, Stream stream) {
  const TensorView& sizes = groups.sizes();
  const ListParams params{lists, static_cast<const int*>(sizes.data), sizes.strides[0],
                          groups.experts(), groups.offsets.has_value()};
  NoteKernel("groups", "list_tiles");
  Launch<ListRowTiles>({.grid = unsigned(lists.count()), .threads = kThreads, .bridges = true},
                       params, stream);
}

}  // namespace warpkiln
