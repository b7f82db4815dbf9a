// NVFP4's scales as Blackwell's tensor cores take them: e4m3 with no sign.
#pragma once

#include <cstdint>

namespace warpkiln::matmul::mx {

inline constexpr uint8_t kNvfp4UnitScale = 0x38;

// Four scales. No quantiser makes a negative one. It becomes NaN, so that it cannot silently lose
// its sign.
constexpr uint32_t UnsignedScales(uint32_t scales) {
  const uint32_t signs = scales & 0x80808080;
  return (scales ^ signs) | (signs - (signs >> 7));
}

}  // namespace warpkiln::matmul::mx
