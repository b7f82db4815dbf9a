// Cuts the rows of a product into tiles, none of which crosses from one group to the next. For a
// grouped product a small kernel lists them, so that group sizes never leave the GPU.
#pragma once

#include <algorithm>

#include "kernels/common/math.h"
#include "kernels/matmul/groups.h"

namespace warpkiln {

// Rows count through all leading dimensions of `a`. `end_row` is at most a tile's height further.
struct alignas(16) RowTile {
  int expert, row, end_row;
};

// What a kernel is handed. For a grouped product it may be read only after AwaitPreviousKernel().
struct RowTiles {
  int rows;
  int height;
  // Null for a dense product. Otherwise list[0].row is the count, and the tiles follow.
  RowTile* list = nullptr;

  constexpr int count() const { return list ? list[0].row : CeilDiv(rows, height); }
  constexpr RowTile operator[](int i) const {
    return list ? list[1 + i] : RowTile{0, i * height, std::min((i + 1) * height, rows)};
  }
};

// The most tiles that `rows` rows in groups of at most `max_group_rows` can make.
constexpr int MaxRowTiles(int rows, int groups, int max_group_rows, int height) {
  return std::min({int64_t{rows}, int64_t{rows} / height + groups,
                   int64_t{groups} * CeilDiv(max_group_rows, height)});
}

constexpr size_t RowTileListBytes(int max_tiles) {
  return (size_t{1} + max_tiles) * sizeof(RowTile);
}

// If a product has a second list, that takes the groups of more than `few_rows` rows, and the first
// the others. An empty group gets no tile.
struct RowTileLists {
  RowTiles tiles[2] = {};
  int few_rows = 0;

  constexpr int count() const { return tiles[1].list ? 2 : tiles[0].list ? 1 : 0; }
};

// For the start of each run of row_experts, and the end of the last.
inline size_t RunStartsBytes(const Groups& groups) {
  return groups.row_experts ? (groups.row_experts->numel() + 1) * sizeof(int) : 0;
}

// It also zeroes the rows of padding in `out`.
void LaunchListRowTiles(const Groups& groups, int experts, const RowTileLists& lists,
                        int* run_starts, const TensorView& out, Stream stream);

}  // namespace warpkiln
