// The FP8 conversions without their checks, for ops that quantise on the way.
#pragma once

#include "kernels/common/math.h"
#include "kernels/quantize/quantize.h"

namespace warpkiln {

inline constexpr int kFp8BlockSize = 128;

inline Dims Fp8ScaleShape(Dims shape, Fp8Block block) {
  shape[-1] = CeilDiv(shape[-1], kFp8BlockSize);
  if (block == Fp8Block::k128x128) shape[-2] = CeilDiv(shape[-2], kFp8BlockSize);
  return shape;
}

// The arguments are valid and not empty, and their device is current.
void LaunchQuantizeFp8(const QuantizeFp8Args& args, Stream stream);
void LaunchDequantizeFp8(const DequantizeFp8Args& args, Stream stream);

}  // namespace warpkiln
