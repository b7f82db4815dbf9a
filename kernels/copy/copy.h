// Copies a tensor into another layout, for operands that a kernel cannot address as they are.
#pragma once

#include "kernels/common/tensor.h"

namespace warpkiln {

// Both tensors have the same non-empty shape, and elements of the same size: 1, 2 or 4 bytes.
void LaunchCopy(const TensorView& from, const TensorView& to, Stream stream);

}  // namespace warpkiln
