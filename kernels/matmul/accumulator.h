// The `acc` argument of a product.
#pragma once

#include "kernels/common/checks.h"

namespace warpkiln {

// They have the same shape.
inline bool AreSameElements(const TensorView& x, const TensorView& y) {
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape[i] > 1 && x.strides[i] != y.strides[i]) return false;
  }
  return x.data == y.data && x.dtype == y.dtype;
}

// `acc`, which has the shape of `out`, is either `out` itself or apart from it.
inline void CheckAccumulator(const std::optional<TensorView>& acc, const TensorView& out) {
  if (acc && !AreSameElements(*acc, out)) CheckWritable({"out", out}, {{"acc", acc}});
}

}  // namespace warpkiln
