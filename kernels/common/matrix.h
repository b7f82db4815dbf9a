// Tensors as kernels see them: rows and columns, where every leading dimension counts as rows.
#pragma once

#include <cstdint>

#include "kernels/common/tensor.h"

namespace warpkiln {

// Rows a constant stride apart.
struct Matrix {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  DType dtype = DType::kFloat32;

  constexpr int64_t Offset(int64_t row, int64_t col) const {
    return row * row_stride + col * col_stride;
  }

  // Whether every row is contiguous and starts at a multiple of `bytes`, a power of two.
  bool RowsAlignedTo(int bytes) const {
    const uint64_t bits = reinterpret_cast<uintptr_t>(data) | row_stride * SizeOf(dtype);
    return col_stride == 1 && (bits & (bytes - 1)) == 0;
  }
};

// Rows with any strides, such as those of x[:, 1:, :].
class Rows {
 public:
  // `tensor` has at least one dimension, and at most kMaxExtent rows.
  explicit Rows(const TensorView& tensor);

  // Whether one stride separates all rows, so that matrix() describes them.
  constexpr bool is_matrix() const { return inner_levels_ == 0; }
  constexpr const Matrix& matrix() const { return outer_; }

  constexpr void* data() const { return outer_.data; }
  constexpr DType dtype() const { return outer_.dtype; }
  constexpr int64_t col_stride() const { return outer_.col_stride; }
  bool RowsAlignedTo(int bytes) const;

  constexpr int64_t Offset(uint32_t row, int64_t col) const {
    int64_t offset = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int i = 0; i < inner_levels_; ++i) {
      offset += row % inner_sizes_[i] * inner_strides_[i];
      row /= inner_sizes_[i];
    }
    return offset + outer_.Offset(row, col);
  }

 private:
  Matrix outer_;
  // Leading dimensions that do not merge into the outermost one, innermost first.
  int inner_levels_ = 0;
  uint32_t inner_sizes_[Dims::kMaxRank - 2] = {};
  int64_t inner_strides_[Dims::kMaxRank - 2] = {};
};

// Matrices a constant stride apart, such as the weights of experts.
struct MatrixStack {
  Matrix first;
  int layers = 1;
  int64_t layer_stride = 0;

  // From a tensor of two dimensions, or of three.
  static MatrixStack Of(const TensorView& tensor);

  constexpr Matrix operator[](int layer) const {
    Matrix matrix = first;
    matrix.data = static_cast<char*>(first.data) + layer * layer_stride * SizeOf(first.dtype);
    return matrix;
  }
};

inline int64_t RowCount(const TensorView& tensor) {
  return tensor.shape.Product(tensor.rank() - 1);
}

}  // namespace warpkiln
