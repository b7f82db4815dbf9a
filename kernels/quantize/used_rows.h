// The rows of masked groups that hold something, so that a conversion can leave the others out.
#pragma once

#include <cstdint>

namespace warpkiln {

struct UsedRows {
  const int* counts = nullptr;  // On the GPU, for each group. Null if all rows are used.
  int64_t stride = 0;
  uint32_t group_rows = 1;

  // Whether the rows from `first` to `last` are all past the count of one group.
  constexpr bool HasNone(uint32_t first, uint32_t last) const {
    if (!counts || first / group_rows != last / group_rows) return false;
    return int(first % group_rows) >= counts[first / group_rows * stride];
  }
};

}  // namespace warpkiln
