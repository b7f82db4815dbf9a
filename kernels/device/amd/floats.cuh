// CUDA's narrow floating-point types. They keep their names, which are part of a kernel's name.
// FP8 has the OCP encoding and the same bits on every chip. NaNs and overflows are dealt with here,
// since what the instructions make of them depends on the chip and its mode.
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

__device__ inline __half2 DecodeE4M3Pair(uint16_t pair) {
  __half2 values;
  if (__builtin_amdgcn_processor_is("gfx950")) {
    values = __builtin_bit_cast(__half2, __builtin_amdgcn_cvt_scalef32_pk_f16_fp8(pair, 1, false));
  } else if (__builtin_amdgcn_processor_is("gfx1250")) {
    values = __builtin_bit_cast(__half2, __builtin_amdgcn_cvt_pk_f16_fp8(pair));
  } else {
    // gfx942's instruction reads FNUZ codes, and making those would cost as much as this. With its
    // exponent at the bottom of a half's, a subnormal code is a subnormal half too.
    values = {__ushort_as_half((pair & 0x80) << 8 | (pair & 0x7f) << 7) * 0x1p8f,
              __ushort_as_half((pair & 0x8000) | (pair & 0x7f00) >> 1) * 0x1p8f};
  }
  if ((pair & 0x7f) == 0x7f) values.x = __ushort_as_half(0x7fff);
  if ((pair & 0x7f00) == 0x7f00) values.y = __ushort_as_half(0x7fff);
  return values;
}

}  // namespace warpkiln::amd

struct __nv_fp8_e4m3 {
  __device__ explicit operator float() const { return warpkiln::amd::DecodeE4M3Pair(bits).x; }

  uint8_t bits;
};

__device__ inline __half2 __nv_cvt_fp8x2_to_halfraw2(uint16_t pair,
                                                     __nv_fp8_interpretation_t format) {
  if (format == __NV_E4M3) return warpkiln::amd::DecodeE4M3Pair(pair);
  return {__ushort_as_half(pair << 8), __ushort_as_half(pair & 0xff00)};  // A half's upper byte.
}

// Rounds to nearest even, and saturates. A NaN gives 0x7f.
__device__ inline uint16_t __nv_cvt_float2_to_fp8x2(float2 pair, __nv_saturation_t,
                                                    __nv_fp8_interpretation_t format) {
  const float largest = format == __NV_E4M3 ? 448 : 57344;
  float x = __builtin_fminf(__builtin_fabsf(pair.x), largest);
  float y = __builtin_fminf(__builtin_fabsf(pair.y), largest);
  // gfx942 writes FNUZ, whose exponent bias is one more. That has no -0, so signs come last.
  if (__builtin_amdgcn_processor_is("gfx942")) x *= 0.5f, y *= 0.5f;
  const uint32_t codes = format == __NV_E4M3 ? __builtin_amdgcn_cvt_pk_fp8_f32(x, y, 0, false)
                                             : __builtin_amdgcn_cvt_pk_bf8_f32(x, y, 0, false);
  const auto with_sign = [](uint8_t code, float value) {
    return value != value ? 0x7f : code | __float_as_uint(value) >> 31 << 7;
  };
  return with_sign(codes, pair.x) | with_sign(codes >> 8, pair.y) << 8;
}
