// From 8- and 4-bit codes to pairs of 16-bit floats, on chips with no instruction for it.
//
// A code's exponent and mantissa move to the bottom of the wider exponent and the top of the wider
// mantissa. That is exact, for subnormal codes too, but for a constant power of two.
#pragma once

#include "kernels/device/convert.cuh"

namespace warpkiln::sm80 {

// Unlike __byte_perm, a nibble of `selector` with its top bit set spreads the chosen byte's sign.
__device__ __forceinline__ uint32_t Permute(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// Bytes 2 pair and 2 pair + 1 of `word`, 2^8 times too small as float16 and 2^120 as bfloat16. A
// NaN comes out as 480 would, so the caller needs a NanWatch.
template <DType kTo>
__device__ __forceinline__ uint32_t WidenE4M3(uint32_t word, int pair) {
  const uint32_t extended = Permute(word, 0, pair ? 0xb3a2 : 0x9180);
  return kTo == DType::kFloat16 ? extended << 7 & 0xbf80bf80 : extended << 4 & 0x87f087f0;
}

// Notices NaNs among the e4m3 codes of one row. Any of them makes all the row's products NaN, so it
// does not matter which widened value stands for it.
class NanWatch {
 public:
  // Only a NaN's low seven bits carry into its sign.
  __device__ __forceinline__ void See(uint32_t word) { flipped_ |= word ^ (word + 0x01010101); }
  __device__ __forceinline__ void Mark(uint32_t& widened) const {
    if (flipped_ & 0x80808080) widened = ~0u;
  }

 private:
  uint32_t flipped_ = 0;
};

// Bytes 2 pair and 2 pair + 1 of `word` as bfloat16. An e5m2 is the high byte of a float16.
__device__ __forceinline__ uint32_t WidenE5M2(uint32_t word, int pair) {
  const float2 values = __half22float2(BitCast<__half2>(Permute(word, 0, pair ? 0x3424 : 0x1404)));
  return Permute(__float_as_uint(values.x), __float_as_uint(values.y), 0x7632);
}

// The two nibbles of byte `pair` of `word` as bfloat16, 2^126 times too small.
__device__ __forceinline__ uint32_t WidenE2M1(uint32_t word, int pair) {
  return Permute(word << 4, word, 0xc480 + pair * 0x1111) << 2 & 0x81c081c0;
}

}  // namespace warpkiln::sm80
