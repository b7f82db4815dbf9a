// TMA pads a box slowly: a row outside the tensor takes longer than one inside. A block with a
// ragged last tile would hold up the whole kernel, so that tile has a shorter box of its own.
#pragma once

#include <algorithm>

#include "kernels/device/sm90/tma.cuh"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln {

// For boxes that start at multiples of their height. Rows that are not loaded stay as they were.
struct RowMaps {
  RowMaps(const MatrixStack& stack, int rows, int64_t cols, TmaBox box, bool has_last = true)
      : whole(MakeTensorMap(stack, rows, cols, box)) {
    box.rows = has_last ? rows % box.rows : 0;
    last = box.rows ? MakeTensorMap(stack, rows, cols, box) : whole;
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

}  // namespace warpkiln
