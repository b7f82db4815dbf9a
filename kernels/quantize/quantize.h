// Conversions to and from FP8 (e4m3), the Microscaling formats and NVFP4: x ~ q * scale.
#pragma once

#include <optional>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// The values that share a scale. Blocks at the edges may be partial.
enum class Fp8Block {
  k1x128,    // (..., K) has scales (..., ceil(K / 128)).
  k128x128,  // (..., N, K) has scales (..., ceil(N / 128), ceil(K / 128)).
  kRow,      // (..., K) has scales (..., 1).
  kTensor,   // There is one scale, with no dimensions.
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

// OCP Microscaling: 32 values along K share an e8m0 scale. e2m1 has two values a byte, the low
// nibble first. Codes and scales have their own dtype, or uint8.
//
// NVFP4 has e2m1 codes too, but 16 share an e4m3 scale, and a float32 global scale multiplies all.
enum class MxFormat : uint8_t { kE2M1, kE4M3, kE5M2, kNvfp4 };

struct QuantizeMxArgs {
  TensorView x;      // (..., K) in float32, float16 or bfloat16. K is a multiple of 32.
  TensorView data;   // Written: (..., K), or (..., K / 2) for e2m1.
  TensorView scale;  // Written: (..., K / 32), or (..., K / 16) for NVFP4.
  MxFormat format = MxFormat::kE2M1;
  std::optional<TensorView> global_scale;  // Written: one float32. For NVFP4, and only for it.
};

struct DequantizeMxArgs {
  TensorView data;
  std::optional<TensorView> scale;  // Absent, every scale is 1.
  TensorView out;                   // Written: (..., K) in float32, float16 or bfloat16.
  MxFormat format = MxFormat::kE2M1;
  std::optional<TensorView> global_scale;  // Only for NVFP4: one float32. Absent, it is 1.
};

// A block's scale is 2^floor(log2(amax)) over the format's largest power of two, and at least
// 2^-127. Values round to nearest even and saturate. A NaN or an infinity makes its block's scale
// NaN and its codes zero.
//
// NVFP4's global scale is the largest finite magnitude over 6 * 448, or 1 if that is zero. A
// block's scale is amax / (6 * global scale), at least 2^-9 and rounded to e4m3, or 1 for zeros. A
// code is x / (scale * global scale). All of that is in float32. K is a multiple of 16.
void QuantizeMx(const QuantizeMxArgs& args, Stream stream);
void DequantizeMx(const DequantizeMxArgs& args, Stream stream);

// The checks that the calls above make first. They need no GPU and accept CPU tensors.
void Validate(const QuantizeFp8Args& args);
void Validate(const DequantizeFp8Args& args);
void Validate(const QuantizeMxArgs& args);
void Validate(const DequantizeMxArgs& args);

}  // namespace warpkiln
