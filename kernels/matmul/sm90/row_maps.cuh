// Tensor maps for the rows of an operand, in the order in which a kernel takes them.
#pragma once

#include <algorithm>

#include "kernels/device/sm90/tma.cuh"
#include "kernels/matmul/epilogues/gating.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::matmul {

// If the order is paired, `rows` and the height of a box are multiples of 16. TMA then does the
// pairing, so a main loop is the same with a gate as without.
inline CUtensorMap MapRows(const MatrixStack& stack, int rows, int64_t cols, TmaBox box,
                           RowOrder order = {}) {
  if (!order.is_paired()) return MakeTensorMap(stack, rows, cols, box);
  const int64_t stride = stack.first.row_stride;
  return MakeTensorMap(stack, cols, box,
                       {{8, order.next * stride, 8},
                        {2, order.eighth * stride, 2},
                        {rows / 16, order.sixteenth * stride, box.rows / 16}});
}

// One thread loads a box of such a map: for its own block, or for both blocks of a pair.
__device__ __forceinline__ void LoadRows(const CUtensorMap& map, bool is_paired, bool for_pair,
                                         int layer, int row, int col, void* to, sm90::Barrier& full,
                                         sm90::CacheHint hint) {
  auto* const barrier = reinterpret_cast<uint64_t*>(&full);
  if (!is_paired) {
    for_pair ? sm90::MulticastBox(map, layer, row, col, to, full, 0b11, hint)
             : sm90::LoadBox(map, layer, row, col, to, full, hint);
  } else if (for_pair) {
    cute::SM90_TMA_LOAD_MULTICAST_5D::copy(&map, barrier, 0b11, uint64_t(hint), to, col, 0, 0,
                                           row >> 4, layer);
  } else {
    cute::SM90_TMA_LOAD_5D::copy(&map, barrier, uint64_t(hint), to, col, 0, 0, row >> 4, layer);
  }
}

// TMA pads a box slowly: a row outside the tensor takes longer than one inside. A block with a
// ragged last tile would hold up the whole kernel, so that tile has a shorter box of its own.
//
// For boxes that start at multiples of their height. Rows that are not loaded stay as they were.
struct RowMaps {
  RowMaps(const MatrixStack& stack, int rows, int64_t cols, TmaBox box, bool has_last = true,
          RowOrder order = {})
      : whole(MapRows(stack, rows, cols, box, order)) {
    box.rows = has_last ? rows % box.rows : 0;
    last = box.rows ? MapRows(stack, rows, cols, box, order) : whole;
  }

  __device__ void Prefetch() const {
    sm90::PrefetchTensorMap(whole);
    sm90::PrefetchTensorMap(last);
  }

  // For a box that has `rows` of its `box_rows` rows inside.
  __device__ const CUtensorMap& For(int rows, int box_rows) const {
    return rows < box_rows ? last : whole;
  }

  CUtensorMap whole, last;
};

// Of the `count` rows from `first` on, those before `end`.
__device__ __forceinline__ int RowsInside(int first, int count, int end) {
  return min(max(end - first, 0), count);
}

}  // namespace warpkiln::matmul
