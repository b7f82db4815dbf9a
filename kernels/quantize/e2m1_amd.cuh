// Eight e2m1 codes at a time, the first in the lowest bits, by AMD's instructions where the chip
// has them. The results are those of mx_codes.cuh, which gfx942 uses.
//
// The instructions get a scale of 1 and values in range, so nothing depends on what they make of a
// NaN, an overflow or a subnormal scale.
#pragma once

#include "kernels/quantize/mx_codes.cuh"

namespace warpkiln::amd {

// Encodes value(0) to value(7). Rounds to nearest even, and saturates.
template <class Value>
__device__ __forceinline__ uint32_t EncodeE2M1Word(Value value) {
  float x __attribute__((ext_vector_type(8)));
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float given = value(i);
    x[i] = copysignf(fminf(fabsf(given), 6), given);
  }
  if (__builtin_amdgcn_processor_is("gfx1250")) {
    return __builtin_amdgcn_cvt_scalef32_pk8_fp4_f32(x, 1);
  }
  uint32_t codes = 0;
  if (__builtin_amdgcn_processor_is("gfx950")) {
    codes = __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(codes, x[0], x[1], 1, 0);
    codes = __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(codes, x[2], x[3], 1, 1);
    codes = __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(codes, x[4], x[5], 1, 2);
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(codes, x[6], x[7], 1, 3);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) codes |= EncodeE2M1(x[i]) << 4 * i;
  return codes;
}

__device__ __forceinline__ Vector<float, 8> DecodeE2M1Word(uint32_t codes) {
  using Values = Vector<float, 8>;
  if (__builtin_amdgcn_processor_is("gfx1250")) {
    // The halves of a wave take their scales from different bytes.
    return BitCast<Values>(
        __builtin_amdgcn_cvt_scale_pk8_f32_fp4(codes, kUnitScale * 0x1010101, 0));
  }
  if (__builtin_amdgcn_processor_is("gfx950")) {
    const auto a = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(codes, 1, 0);
    const auto b = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(codes, 1, 1);
    const auto c = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(codes, 1, 2);
    const auto d = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(codes, 1, 3);
    return {{a[0], a[1], b[0], b[1], c[0], c[1], d[0], d[1]}};
  }
  Values values;
#pragma unroll
  for (int i = 0; i < 8; ++i) values.values[i] = DecodeE2M1(codes >> 4 * i);
  return values;
}

}  // namespace warpkiln::amd
