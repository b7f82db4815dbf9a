#include "kernels/quantize/fp8_layout.h"

#include "kernels/common/fail.h"
#include "kernels/common/math.h"

namespace warpkiln {

Dims Fp8ScaleShape(Dims shape, Fp8Block block) {
  shape[-1] = CeilDiv(shape[-1], kFp8BlockSize);
  if (block == Fp8Block::k128x128) shape[-2] = CeilDiv(shape[-2], kFp8BlockSize);
  return shape;
}

void CheckFp8Scale(Arg values, Arg scale) {
  if (!scale.tensor) {
    Fail<ValueError>(scale.name, " is None, expected the scales of ", values.name, ", which is ",
                     values.tensor->dtype);
  }
  CheckDType(scale, {DType::kFloat32, DType::kBFloat16, DType::kE8M0});
}

void CheckFp8WeightScale(Arg weights, Arg scale) {
  CheckFp8Scale(weights, scale);
  const Dims& shape = weights.tensor->shape;
  const Dims per_block = Fp8ScaleShape(shape, Fp8Block::k128x128);
  const Dims per_row = Fp8ScaleShape(shape, Fp8Block::k1x128);
  if (scale.tensor->shape != per_block && scale.tensor->shape != per_row) {
    const char* open = shape.rank() == 3 ? "(E, " : "(";
    Fail<ValueError>(scale.name, " has shape ", scale.tensor->shape, ", expected ", open,
                     "ceil(N / 128), ceil(K / 128)) = ", per_block, " or ", open,
                     "N, ceil(K / 128)) = ", per_row);
  }
}

}  // namespace warpkiln
