// Descriptors for the tensor memory accelerator (TMA) of sm_90 and later.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/common/matrix.h"

namespace warpkiln {

inline constexpr int kTmaAlignment = 16;

struct TmaBox {
  int rows;
  int cols;
  bool swizzled;  // Over the whole of a box row, which then has 32, 64 or 128 bytes.
};

inline bool TmaCanAddress(const Matrix& matrix) {
  return matrix.RowsAlignedTo(kTmaAlignment) &&
         matrix.row_stride * SizeOf(matrix.dtype) < int64_t{1} << 40;
}

// Coordinates are (column, row). Outside rows x cols, loads give zeros and stores are dropped.
CUtensorMap MakeTensorMap(const Matrix& matrix, int64_t rows, int64_t cols, TmaBox box);

}  // namespace warpkiln
