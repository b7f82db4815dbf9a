// Descriptors for the tensor memory accelerator (TMA) of sm_90 and later.
#pragma once

#include <cstdint>

#include "kernels/common/matrix.h"
#include "kernels/has_cuda.h"

#ifdef WARPKILN_CUDA
#include <cuda.h>
#endif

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

inline bool TmaCanAddress(const MatrixStack& stack) {
  Matrix layers = stack.first;
  layers.row_stride = stack.layer_stride;
  return TmaCanAddress(stack.first) && TmaCanAddress(layers);
}

// Stores are cut off at the end of a row only to the next 16 bytes.
inline bool TmaCanStore(const Matrix& matrix, int64_t cols) {
  return TmaCanAddress(matrix) && cols * SizeOf(matrix.dtype) % kTmaAlignment == 0;
}

#ifdef WARPKILN_CUDA
// Outside rows x cols, loads give zeros and stores are dropped.
CUtensorMap MakeTensorMap(const Matrix& matrix, int64_t rows, int64_t cols, TmaBox box);
CUtensorMap MakeTensorMap(const MatrixStack& stack, int64_t rows, int64_t cols, TmaBox box);

// In place of the rows, up to three dimensions, the innermost first. box.rows is not read.
struct TmaAxis {
  int64_t extent, stride;  // The stride is in elements.
  int box;
};
CUtensorMap MakeTensorMap(const MatrixStack& stack, int64_t cols, TmaBox box,
                          std::initializer_list<TmaAxis> rows);
#endif

}  // namespace warpkiln
