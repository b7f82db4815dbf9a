// The values of narrow codes, by CUTLASS's types. No kernel of ours decodes with them.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "cutlass/numeric_types.h"

namespace model {

template <class T>
float ValueOf(uint8_t code) {
  static const auto table = [] {
    std::array<float, 256> values;
    for (int i = 0; i < 256; ++i)
      values[i] = float(T::bitcast(i % (1 << cutlass::sizeof_bits<T>::value)));
    return values;
  }();
  return table[code];
}

inline float E4M3(uint8_t code) { return ValueOf<cutlass::float_e4m3_t>(code); }
inline float E5M2(uint8_t code) { return ValueOf<cutlass::float_e5m2_t>(code); }
inline float E2M1(uint8_t byte, int index) {
  return ValueOf<cutlass::float_e2m1_t>(byte >> index % 2 * 4);
}
inline double E8M0(uint8_t code) { return code == 255 ? NAN : std::ldexp(1.0, code - 127); }
inline float UE4M3(uint8_t code) { return ValueOf<cutlass::float_ue4m3_t>(code); }
inline float Float16(uint16_t bits) { return float(cutlass::half_t::bitcast(bits)); }
inline float BFloat16(uint16_t bits) { return float(cutlass::bfloat16_t::bitcast(bits)); }

}  // namespace model
