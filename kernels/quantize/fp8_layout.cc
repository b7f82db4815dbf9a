#include "kernels/quantize/fp8_layout.h"

#include "kernels/common/fail.h"
#include "kernels/common/math.h"
#include "kernels/quantize/broadcast.h"

namespace warpkiln {

Dims Fp8ScaleShape(Dims shape, Fp8Block block) {
  if (block == Fp8Block::kTensor) return {};
  shape[-1] = block == Fp8Block::kRow ? 1 : CeilDiv(shape[-1], kFp8BlockSize);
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

TensorView CheckFp8WeightScale(Arg weights, Arg scale) {
  CheckFp8Scale(weights, scale);
  const Dims& shape = weights.tensor->shape;
  const Dims per_block = Fp8ScaleShape(shape, Fp8Block::k128x128);
  const Dims per_row = Fp8ScaleShape(shape, Fp8Block::k1x128);
  const TensorView& given = *scale.tensor;
  if (given.shape == per_block || given.shape == per_row) return given;
  // A scale for each row has the rank of the weights, or it could be taken for a row of blocks.
  const bool by_row = given.rank() == shape.rank() && given.shape[-2] == shape[-2];
  const bool by_matrix = given.numel() == 1 || (shape.rank() == 3 && given.numel() == shape[0]);
  const auto repeated = BroadcastByRow(given, by_row ? per_row : per_block);
  if (repeated && (by_row || by_matrix)) return *repeated;
  const char* open = shape.rank() == 3 ? "(E, " : "(";
  Fail<ValueError>(scale.name, " has shape ", given.shape, ", expected ", open,
                   "ceil(N / 128), ceil(K / 128)) = ", per_block, " or ", open,
                   "N, ceil(K / 128)) = ", per_row, ", or ", open, "N, 1), or one value",
                   shape.rank() == 3 ? " for each expert or for all" : "");
}

}  // namespace warpkiln
