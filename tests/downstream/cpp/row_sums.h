#pragma once

#include "kernels/common/tensor.h"

namespace downstream {

inline constexpr int kColumns = 256;

// sums[i] is the sum of row i of x, which has kColumns columns and is 16-byte aligned.
void RowSums(const float* x, float* sums, int rows, warpkiln::Stream stream);

}  // namespace downstream
