#include "kernels/common/matrix.h"

namespace warpkiln {

// The stride of a dimension of size 1 is arbitrary, so it is replaced by one that aligns well.
Rows::Rows(const TensorView& tensor)
    : outer_{tensor.data, 0, tensor.shape[-1] == 1 ? 1 : tensor.strides[-1], tensor.dtype} {
  int64_t size = 1;
  for (int i = tensor.rank() - 2; i >= 0; --i) {
    if (tensor.shape[i] <= 1) continue;
    if (size > 1 && tensor.strides[i] != size * outer_.row_stride) {
      inner_sizes_[inner_levels_] = size;
      inner_strides_[inner_levels_++] = outer_.row_stride;
      size = 1;
    }
    if (size == 1) outer_.row_stride = tensor.strides[i];
    size *= tensor.shape[i];
  }
}

bool Rows::RowsAlignedTo(int bytes) const {
  for (int i = 0; i < inner_levels_; ++i) {
    if (inner_strides_[i] * SizeOf(dtype()) % bytes) return false;
  }
  return outer_.RowsAlignedTo(bytes);
}

MatrixStack MatrixStack::Of(const TensorView& tensor) {
  if (tensor.rank() == 2) return {Rows(tensor).matrix()};
  TensorView first = tensor;
  first.shape[0] = 1;
  return {Rows(first).matrix(), int(tensor.shape[0]), tensor.shape[0] > 1 ? tensor.strides[0] : 0};
}

}  // namespace warpkiln
