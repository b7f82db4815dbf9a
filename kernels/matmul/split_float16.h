// Tensor cores need both operands in one type, and scaled weights need bfloat16's range. A float16
// has 11 significant bits, so it is exactly the sum of two bfloat16s.
#pragma once

#include "kernels/common/tensor.h"
#include "kernels/quantize/used_rows.h"

namespace warpkiln::matmul {

// Writes the leading parts of `x` to `planes` as a contiguous matrix, and the remainders after it.
// `x` is not empty, and its last dimension is a multiple of 8.
void LaunchSplitFloat16(const TensorView& x, void* planes, UsedRows used, Stream stream);

}  // namespace warpkiln::matmul
