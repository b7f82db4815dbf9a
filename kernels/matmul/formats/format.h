// How an operand of a product is stored.
#pragma once

#include "kernels/quantize/fp8_layout.h"
#include "kernels/quantize/mx_layout.h"

namespace warpkiln::matmul {

struct Format {
  DType codes;
  uint8_t block = 0;  // The values along K that share a scale, or 0 if there are no scales.

  constexpr bool is_16bit() const { return block == 0; }
  constexpr bool is_fp8() const { return block == kFp8BlockSize; }  // With scales of any value.
  constexpr bool is_nvfp4() const { return block == kNvfp4BlockSize; }
  // A code times its scale is a bfloat16, so such weights meet 16-bit activations.
  constexpr bool is_mx() const { return block == kMxBlockSize || is_nvfp4(); }
  constexpr int values_per_element() const { return codes == DType::kE2M1x2 ? 2 : 1; }
  constexpr MxFormat mx() const {
    if (is_nvfp4()) return MxFormat::kNvfp4;
    return codes == DType::kE2M1x2 ? MxFormat::kE2M1
           : codes == DType::kE4M3 ? MxFormat::kE4M3
                                   : MxFormat::kE5M2;
  }
  bool operator==(const Format&) const = default;
};

inline constexpr Format kFp8{DType::kE4M3, kFp8BlockSize};

constexpr Format FormatOf(MxFormat format) {
  return {DTypeOf(format), uint8_t(BlockSizeOf(format))};
}

}  // namespace warpkiln::matmul
