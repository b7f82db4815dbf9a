// CUDA's narrow floating-point types. They keep their names, which are part of a kernel's name.
// FP8 is converted in software, since gfx942's instructions are for another encoding (FNUZ).
#pragma once

#include <cstdint>

__device__ inline uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
__device__ inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }

struct float2 {
  float x, y;
};

struct __half {
  __half() = default;
  __device__ __half(float x) : bits(__builtin_bit_cast(uint16_t, _Float16(x))) {}
  __device__ operator float() const { return __builtin_bit_cast(_Float16, bits); }

  uint16_t bits;
};

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  __device__ __nv_bfloat16(float x) : bits(__builtin_bit_cast(uint16_t, __bf16(x))) {}
  __device__ operator float() const { return __uint_as_float(uint32_t{bits} << 16); }

  uint16_t bits;
};

struct alignas(4) __half2 {
  __half x, y;
};

struct alignas(4) __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

__device__ inline __half __ushort_as_half(uint16_t x) { return __builtin_bit_cast(__half, x); }
__device__ inline float __half2float(__half x) { return x; }
__device__ inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
__device__ inline float2 __bfloat1622float2(__nv_bfloat162 pair) { return {pair.x, pair.y}; }
__device__ inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
__device__ inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }

__device__ inline __nv_bfloat16 __float2bfloat16_rz(float x) {
  return __builtin_bit_cast(__nv_bfloat16, uint16_t(x != x ? 0x7fff : __float_as_uint(x) >> 16));
}

enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
enum __nv_saturation_t { __NV_SATFINITE };

namespace warpkiln::amd {

__device__ inline __half DecodeFp8(uint8_t code, __nv_fp8_interpretation_t format) {
  if (format == __NV_E5M2) return __ushort_as_half(code << 8);
  if ((code & 0x7f) == 0x7f) return __ushort_as_half(0x7fff);
  // With its exponent at the bottom of a half's, a subnormal code is a subnormal half too.
  return __ushort_as_half((code & 0x80) << 8 | (code & 0x7f) << 7) * 0x1p8f;
}

// Rounds to nearest even, and saturates.
__device__ inline uint8_t EncodeFp8(float x, __nv_fp8_interpretation_t format) {
  if (x != x) return 0x7f;
  const bool e4m3 = format == __NV_E4M3;
  const uint32_t fraction_bits = e4m3 ? 3 : 2, least_exponent = e4m3 ? 127 - 6 : 127 - 14;
  const float magnitude = __builtin_fminf(__builtin_fabsf(x), e4m3 ? 448 : 57344);
  const uint32_t exponent =
      __builtin_elementwise_max(__float_as_uint(magnitude) >> 23, least_exponent);
  // This addend's last bit is worth one step of the binade, so the sum's last bits count steps.
  const float sum = magnitude + __uint_as_float((exponent + 23 - fraction_bits) << 23);
  const uint32_t code =
      (__float_as_uint(sum) & 31) + ((exponent - least_exponent) << fraction_bits);
  return code | __float_as_uint(x) >> 31 << 7;
}

}  // namespace warpkiln::amd

struct __nv_fp8_e4m3 {
  __device__ explicit operator float() const { return warpkiln::amd::DecodeFp8(bits, __NV_E4M3); }

  uint8_t bits;
};

__device__ inline __half2 __nv_cvt_fp8x2_to_halfraw2(uint16_t pair,
                                                     __nv_fp8_interpretation_t format) {
  return {warpkiln::amd::DecodeFp8(pair, format), warpkiln::amd::DecodeFp8(pair >> 8, format)};
}

__device__ inline uint16_t __nv_cvt_float2_to_fp8x2(float2 pair, __nv_saturation_t,
                                                    __nv_fp8_interpretation_t format) {
  return warpkiln::amd::EncodeFp8(pair.x, format) | warpkiln::amd::EncodeFp8(pair.y, format) << 8;
}
