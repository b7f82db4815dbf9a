// The part of builtins.cuh that converts FP8 and FP4. Each lane converts its own values.
#pragma once

#include "tests/amd/model/codes.h"

namespace model {

template <class T, int N>
Vector<T, N> Unpack(Codes format, uint32_t codes) {
  const int bits = format == Codes::kE2M1 ? 4 : 8;
  Vector<T, N> values;
  for (int i = 0; i < N; ++i) values[i] = ModelDecode(format, codes >> i * bits);
  return values;
}

// Replaces one pair of codes in `word`.
inline uint32_t PackPair(Codes format, float first, float second, uint32_t word, int pair) {
  const int bits = format == Codes::kE2M1 ? 4 : 8, shift = 2 * bits * pair;
  const uint32_t codes = ModelEncode(format, first) | ModelEncode(format, second) << bits;
  return (word & ~(((1u << 2 * bits) - 1) << shift)) | codes << shift;
}

}  // namespace model

inline int __builtin_amdgcn_cvt_pk_fp8_f32(float first, float second, int word, bool high) {
  using enum model::Codes;
  return PackPair(model_gfx == 942 ? kE4M3Fnuz : kE4M3, first, second, word, high);
}

inline int __builtin_amdgcn_cvt_pk_bf8_f32(float first, float second, int word, bool high) {
  using enum model::Codes;
  return PackPair(model_gfx == 942 ? kE5M2Fnuz : kE5M2, first, second, word, high);
}

inline auto __builtin_amdgcn_cvt_pk_f16_fp8(short codes) {
  return model::Unpack<_Float16, 2>(model::Codes::kE4M3, codes);
}

// The scaled forms are modelled for a scale of 1 alone.
inline auto __builtin_amdgcn_cvt_scalef32_pk_f16_fp8(uint32_t codes, float scale, bool high) {
  model::ExpectZero(scale != 1);
  return model::Unpack<_Float16, 2>(model::Codes::kE4M3, codes >> 16 * high);
}

inline auto __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(uint32_t codes, float scale, int byte) {
  model::ExpectZero(scale != 1);
  return model::Unpack<float, 2>(model::Codes::kE2M1, codes >> 8 * byte);
}

inline auto __builtin_amdgcn_cvt_scale_pk8_f32_fp4(uint32_t codes, uint32_t scales, int select) {
  model::ExpectZero(scales != 0x7f7f7f7f, select);
  return model::Unpack<float, 8>(model::Codes::kE2M1, codes);
}

inline uint32_t __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(uint32_t word, float first, float second,
                                                         float scale, int byte) {
  model::ExpectZero(scale != 1);
  return PackPair(model::Codes::kE2M1, first, second, word, byte);
}

inline uint32_t __builtin_amdgcn_cvt_scalef32_pk8_fp4_f32(model::Vector<float, 8> x, float scale) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) {
    word = __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(word, x[2 * i], x[2 * i + 1], scale, i);
  }
  return word;
}
