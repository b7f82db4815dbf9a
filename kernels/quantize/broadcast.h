// Scales that whole rows, matrices or tensors share.
#pragma once

#include <optional>

#include "kernels/common/tensor.h"

namespace warpkiln {

// `scale` repeated to `shape`, if it is one value, or has the leading dimensions of `shape` and
// then only ones. Its last dimension never counts as that of `shape`, which is along K.
inline std::optional<TensorView> BroadcastByRow(const TensorView& scale, const Dims& shape) {
  TensorView view = TensorView::Contiguous(scale.data, scale.dtype, shape, scale.device);
  for (int i = 0; i < shape.rank(); ++i) view.strides[i] = 0;
  if (scale.numel() == 1) return view;
  if (scale.rank() > shape.rank()) return std::nullopt;
  int own = 0;
  for (; own < scale.rank() && own + 1 < shape.rank() && scale.shape[own] == shape[own]; ++own) {
    view.strides[own] = scale.strides[own];
  }
  for (int i = own; i < scale.rank(); ++i) {
    if (scale.shape[i] != 1) return std::nullopt;
  }
  return view;
}

}  // namespace warpkiln
