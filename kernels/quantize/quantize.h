// Conversions to and from block-scaled FP8 (e4m3), where x ~ q * scale.
#pragma once

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// The values that share a scale. Blocks at the edges may be partial.
enum class Fp8Block {
  k1x128,    // (..., K) has scales (..., ceil(K / 128)).
  k128x128,  // (..., N, K) has scales (..., ceil(N / 128), ceil(K / 128)).
};

struct QuantizeFp8Args {
  TensorView x;      // float32, float16 or bfloat16.
  TensorView q;      // Written: e4m3, shaped like x.
  TensorView scale;  // Written: float32.
  Fp8Block block = Fp8Block::k1x128;
  bool pow2_scales = false;  // Round each scale up to a power of two.
};

struct DequantizeFp8Args {
  TensorView q;      // e4m3.
  TensorView scale;  // float32, bfloat16 or e8m0.
  TensorView out;    // Written: float32, float16 or bfloat16, shaped like q.
  Fp8Block block = Fp8Block::k1x128;
};

// A block's scale is amax / 448, or 1 if that is zero. q = x / scale, rounded to nearest even and
// saturated. A NaN or an infinity makes its block's scale and values NaN.
void QuantizeFp8(const QuantizeFp8Args& args, Stream stream);
void DequantizeFp8(const DequantizeFp8Args& args, Stream stream);

// The checks that the calls above make first. They need no GPU and accept CPU tensors.
void Validate(const QuantizeFp8Args& args);
void Validate(const DequantizeFp8Args& args);

}  // namespace warpkiln
