// A tensor map that pads e2m1 on its way to shared memory: 8 bytes after every 16 values.
#pragma once

#include "kernels/runtime/tensor_map.h"

namespace warpkiln::matmul::mx {

// Its boxes are swizzled, and 128 values wide. `values` is a multiple of that, and so is a load's
// column, which counts values too. Rows start at multiples of 32 bytes. A barrier counts the bytes
// without their padding.
CUtensorMap MakePaddingMap(const MatrixStack& codes, int64_t rows, int64_t values, int box_rows);

}  // namespace warpkiln::matmul::mx
