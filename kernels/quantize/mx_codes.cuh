// Conversions between float and the codes of the Microscaling formats, on any GPU.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/quantize/mx_layout.h"

namespace warpkiln {

inline constexpr uint32_t kUnitScale = 127, kNanScale = 255;

// Reads the low four bits of `code`.
__device__ __forceinline__ float DecodeE2M1(uint32_t code) {
  // With its exponent at the bottom of a float's, the subnormal code is a subnormal float too.
  return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f;
}

// `pair` holds two codes of an 8-bit format.
__device__ __forceinline__ float2 DecodeFp8Pair(uint16_t pair, MxFormat format) {
  return __half22float2(
      __nv_cvt_fp8x2_to_halfraw2(pair, format == MxFormat::kE4M3 ? __NV_E4M3 : __NV_E5M2));
}

__device__ __forceinline__ float DecodeE4M3(uint8_t code) {
  return DecodeFp8Pair(code, MxFormat::kE4M3).x;
}

__device__ __forceinline__ float DecodeScale(uint8_t code, MxFormat format) {
  return format == MxFormat::kNvfp4 ? DecodeE4M3(code) : DecodeE8M0(code);
}

// What a row has of scales for 32 values.
template <MxFormat kFormat>
using ScaleCodes = std::conditional_t<kFormat == MxFormat::kNvfp4, uint16_t, uint8_t>;

// Those of two rows, 16 bits apart, give these two float32s for the first or the last 16 values.
__device__ __forceinline__ float2 DecodeNvfp4Scales(uint32_t codes, int half) {
  codes >>= 8 * half;
  return DecodeFp8Pair((codes & 0xff) | (codes >> 8 & 0xff00), MxFormat::kE4M3);
}

// Rounds to nearest even, and saturates.
__device__ __forceinline__ uint32_t EncodeE2M1(float value) {
  const float magnitude = fminf(fabsf(value), 6);
  const uint32_t binade = (__float_as_uint(fmaxf(magnitude, 1)) >> 23) - 127;
  // This addend's last bit is worth one step of the binade, so the sum's last bits count steps.
  const float sum = magnitude + __uint_as_float((binade + 127 + 22) << 23);
  return ((__float_as_uint(sum) & 7) + 2 * binade) | __float_as_uint(value) >> 31 << 3;
}

// The scale of a block whose largest magnitude has these float bits.
__device__ __forceinline__ uint32_t MxScale(uint32_t amax_bits, MxFormat format) {
  const int exponent = amax_bits >> 23;
  const int top = format == MxFormat::kE2M1 ? 2 : format == MxFormat::kE4M3 ? 8 : 15;
  return exponent == 255 ? kNanScale : max(exponent - top, 0);
}

}  // namespace warpkiln
