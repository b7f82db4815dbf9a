// From weights as checkpoints store them to wgmma's register operand.
//
// A thread needs one pair of neighbours out of every 8 values, in two rows that are 8 apart. It
// widens each pair to bfloat16 and multiplies it by the block's scale. That is a power of two, so
// the product is exact unless it leaves bfloat16's range. With NVFP4's scales it has six bits.
#pragma once

#include "kernels/common/matrix.h"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/device/sm90/wgmma_registers.cuh"
#include "kernels/quantize/mx_codes.cuh"

namespace warpkiln::matmul::mx {

// Widened e2m1 values are this many times too small. While a warp's scales are at most 1, as those
// of trained weights nearly always are, the factors make up for it and save a multiplication.
inline constexpr float kE2M1Lift = 0x1p126f;

// These take the codes of two rows' scales, 16 bits apart. The whole warp calls CanFold.
__device__ __forceinline__ bool CanFold(uint32_t codes) {
  return !__any_sync(~0u, codes & 0x800080);
}
__device__ __forceinline__ uint32_t FoldedFactors(uint32_t codes) {
  return (codes + 126 * 0x10001) << 7;
}
__device__ __forceinline__ uint32_t PlainFactors(uint32_t codes) {
  return __byte_perm(__float_as_uint(DecodeE8M0(codes & 0xff)),
                     __float_as_uint(DecodeE8M0(codes >> 16)), 0x7632);
}

// NVFP4's scales reach 448, so its factors make up only for part of the lift, and the sums for
// this.
inline constexpr float kNvfp4SumLift = 0x1p8f;

// For the first or the last 16 values of a block, in two rows.
template <MxFormat kFormat, bool kFolded>
__device__ __forceinline__ uint32_t FactorsOf(uint32_t codes, int half) {
  if constexpr (kFormat == MxFormat::kNvfp4) {
    constexpr float kLift = kE2M1Lift / kNvfp4SumLift;
    const float2 scales = DecodeNvfp4Scales(codes, half);
    return __byte_perm(__float_as_uint(scales.x * kLift), __float_as_uint(scales.y * kLift),
                       0x7632);
  } else {
    return kFolded ? FoldedFactors(codes) : PlainFactors(codes);
  }
}

// Fetches the scales of a thread's two rows, a span of kBlocks at a time and one span ahead. They
// come straight from global memory, since their rows are often too ragged for TMA. The four lanes
// that share the rows take a quarter each.
template <MxFormat kFormat, int kBlocks>
class ScaleReader {
 public:
  __device__ ScaleReader(const Matrix& scales, const int (&rows)[2], int k)
      : rows_{static_cast<const uint8_t*>(scales.data) + scales.Offset(rows[0], 0),
              static_cast<const uint8_t*>(scales.data) + scales.Offset(rows[1], 0)},
        stride_(kIsNvfp4 ? 2 : scales.col_stride),
        last_block_(scales.data ? k / kMxBlockSize - 1 : -1) {
#pragma unroll
    for (auto& codes : fetched_) codes[0] = codes[1] = kUnitScale;
    // Otherwise the compiler adds the pointers up again for every span.
    asm volatile("" : "+l"(rows_[0]), "+l"(rows_[1]));
  }

  // Past the end of K the weights are zeros, and take the last block's scale.
  __device__ void Fetch(uint32_t k) {
    if (last_block_ < 0) return;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const uint32_t block = min(k / kMxBlockSize + 4 * i + threadIdx.x % 4, last_block_);
      for (int row : {0, 1}) {
        fetched_[i][row] =
            __ldca(reinterpret_cast<const ScaleCodes<kFormat>*>(rows_[row] + block * stride_));
      }
    }
  }

  // Makes the span that was fetched last the current one. The whole warp calls it.
  __device__ void Advance() {
    uint32_t codes[kPerLane], any = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      any |= codes[i] = fetched_[i][0] | fetched_[i][1] << 16;
      factors_[i] = FactorsOf<kFormat, true>(codes[i], 0);
      if (kIsNvfp4) last_factors_[i] = FactorsOf<kFormat, true>(codes[i], 1);
    }
    folded_ = kIsNvfp4 || (kFormat == MxFormat::kE2M1 && CanFold(any));
    if (folded_) return;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) factors_[i] = PlainFactors(codes[i]);
  }

  // Whether the factors include kE2M1Lift.
  __device__ bool folded() const { return folded_; }

  // For the two rows. The whole warp calls it.
  __device__ __nv_bfloat162 Factors(int block, int half) const {
    const uint32_t own = (half ? last_factors_ : factors_)[block / 4];
    return BitCast<__nv_bfloat162>(__shfl_sync(~0u, own, block % 4, 4));
  }

 private:
  static constexpr int kPerLane = kBlocks / 4;
  static constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4;

  const uint8_t* rows_[2];
  int64_t stride_;
  int last_block_;  // -1 if there are no scales.
  uint32_t fetched_[kPerLane][2];
  uint32_t factors_[kPerLane];
  uint32_t last_factors_[kPerLane];  // Only NVFP4 has others for the second half of a block.
  bool folded_ = false;
};

// One byte of `word` as two bfloat16s, each 2^-126 times its code's value.
__device__ __forceinline__ uint32_t WidenE2M1(uint32_t word, int byte) {
  // Each half gets its nibble at the top of its low byte, and that nibble's sign all over its high
  // byte. Two bits further up, exponent and mantissa are where a bfloat16 has its lowest exponent
  // bits and its first mantissa bit, so the subnormal code comes out right too.
  const uint32_t selector = 0xc480 + byte * 0x1111;
  uint32_t spread;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(spread) : "r"(word << 4), "r"(word), "r"(selector));
  return spread << 2 & 0x81c081c0;
}

// The same for codes `pair` and `pair + 4` of the eight in `word`. Two pairs share the step that
// moves their magnitudes away from their signs, so a word takes 11 instructions in place of 13.
__device__ __forceinline__ uint32_t WidenE2M1Apart(uint32_t word, int pair) {
  const uint32_t signs = pair < 2 ? word << 8 : word, magnitudes = pair < 2 ? word << 2 : word >> 6;
  uint32_t both;
  asm("lop3.b32 %0, %1, %2, 0x88008800, 0xe4;" : "=r"(both) : "r"(signs), "r"(magnitudes));
  return (pair % 2 ? both : both << 4) & 0x81c081c0;
}

// Widens block `block` of the thread's two rows into two fragments. `row_offset` is the swizzled
// place of the first row's start in `shared`.
template <MxFormat kFormat, int kRowBytes>
__device__ __forceinline__ void WidenBlock(const char* shared, int row_offset, int block,
                                           sm90::Fragment* fragments) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const auto piece = [&](int i) { return shared + (row_offset ^ 16 * i) + row * 8 * kRowBytes; };
    if constexpr (ValuesPerByte(kFormat) == 2) {
      const uint4 codes = *reinterpret_cast<const uint4*>(piece(block));
      const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fragments[i / 2][i % 2 * 2 + row] = WidenE2M1(words[i], sm90::LaneIndex() % 4);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto* pairs = reinterpret_cast<const uint16_t*>(piece(2 * block + i / 2));
        const float2 pair = DecodeFp8Pair(pairs[i % 2 * 4 + sm90::LaneIndex() % 4], kFormat);
        fragments[i / 2][i % 2 * 2 + row] = PackPair<__nv_bfloat16>(pair.x, pair.y);
      }
    }
  }
}

// Multiplies a block's two fragments, or fewer, by a factor for each of the thread's rows.
__device__ __forceinline__ void ScaleBlock(sm90::Fragment* fragments, __nv_bfloat162 factors,
                                           int count = 2) {
#pragma unroll
  for (int i = 0; i < 4 * count; ++i) {
    uint32_t& pair = fragments[i / 4][i % 4];
    const __nv_bfloat162 factor = i % 2 ? __high2bfloat162(factors) : __low2bfloat162(factors);
    pair = BitCast<uint32_t>(__hmul2(BitCast<__nv_bfloat162>(pair), factor));
  }
}

// Finishes eight widened values of each of a thread's two rows.
template <MxFormat kFormat, bool kFolded>
__device__ __forceinline__ void ScaleEight(sm90::Fragment (&fragments)[2], uint32_t factors) {
  if (kFormat == MxFormat::kE2M1 && !kFolded)
    ScaleBlock(fragments, __float2bfloat162_rn(kE2M1Lift));
  ScaleBlock(fragments, BitCast<__nv_bfloat162>(factors));
}

// For mma.sync, whose K may come in any order: a thread decodes eight neighbours of each of its two
// rows, which are a word of e2m1 codes each.
template <MxFormat kFormat, bool kFolded>
__device__ __forceinline__ void DecodeEight(uint32_t upper, uint32_t lower, uint32_t factors,
                                            sm90::Fragment (&fragments)[2]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) fragments[i / 4][i % 4] = WidenE2M1(i % 2 ? lower : upper, i / 2);
  ScaleEight<kFormat, kFolded>(fragments, factors);
}

// Decodes kSteps / 2 blocks, from `stage_block` of the stage, which is `span_block` of the span.
template <MxFormat kFormat, int kRowBytes, int kSteps, class Scales>
__device__ __forceinline__ void Decode(const char* shared, int row_offset, int stage_block,
                                       const Scales& scales, int span_block,
                                       sm90::Fragment (&fragments)[kSteps]) {
  __nv_bfloat162 factors[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps / 2; ++i) {
    factors[2 * i] = scales.Factors(span_block + i, 0);
    factors[2 * i + 1] =
        kFormat == MxFormat::kNvfp4 ? scales.Factors(span_block + i, 1) : factors[2 * i];
    WidenBlock<kFormat, kRowBytes>(shared, row_offset, stage_block + i, fragments + 2 * i);
  }
  if (kFormat == MxFormat::kE2M1 && __builtin_expect(!scales.folded(), false)) {
#pragma unroll
    for (int i = 0; i < kSteps; i += 2) ScaleBlock(fragments + i, __float2bfloat162_rn(kE2M1Lift));
  }
#pragma unroll
  for (int i = 0; i < kSteps; ++i) ScaleBlock(fragments + i, factors[i], 1);
}

}  // namespace warpkiln::matmul::mx
