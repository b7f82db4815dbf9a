// The epilogue as a kernel of its own: for a product that cannot gate, or whose K is in parts.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul {

// `sums` is float32, with a layer for each product of a batch or else for each part of K.
void LaunchFinishSums(const Operands& op, const MatrixStack& sums, Stream stream);

}  // namespace warpkiln::matmul
