// A step of the mma.sync pipeline for MX weights and bfloat16 tokens.
//
// The order of K within a step is free if both operands agree on it. So lane 4g + t takes the whole
// of block t: its loads are wide, and it needs one scale for each row.
#pragma once

#include "kernels/device/sm80/shared.cuh"
#include "kernels/device/sm80/widen.cuh"
#include "kernels/mx_gemm/sm80/scales.cuh"

namespace warpkiln::matmul::mx {

template <class Tile, MxFormat kFormat>
class WideningStep {
  static constexpr int kBits = 8 / ValuesPerByte(kFormat);
  static constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4;

 public:
  using TileT = Tile;

  static constexpr sm80::Encoding encoding() {
    return {.depth = kStepDepth,
            .token_bits = 16,
            .weight_bits = kBits,
            .mma_depth = 16,
            .weight_work = 6,
            .has_planes = true};
  }

  __device__ WideningStep(const Operands& product, const sm80::Place& place)
      : scales_(product, place),
        weight_offset_(
            Weights::Offset(place.warp_row + sm80::Lane() / 4, sm80::Lane() % 4 * kBlockChunks)),
        token_offset_(
            Tokens::Offset(place.warp_token + sm80::Lane() / 4, sm80::Lane() % 4 * kOctets)) {}

  __device__ __forceinline__ void Advance(int next_step) {
#pragma unroll
    for (int i = 0; i < Tile::kDown; ++i) {
      factors_[i] = kIsNvfp4 ? scales_[2 * i] | scales_[2 * i + 1] << 16
                             : Pack({DecodeE8M0(scales_[2 * i]), DecodeE8M0(scales_[2 * i + 1])});
    }
    scales_.Fetch(next_step);
  }

  // The loop over a block's halves stays a loop: unrolled, it makes ptxas load too far ahead.
  template <int kDown, int kAcross>
  __device__ __forceinline__ void Multiply(sm80::Stage stage, Tile::Sums& sums) const {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const uint32_t weights = (stage.weights + weight_offset_) ^ half * sizeof(Half);
      const uint32_t tokens = (stage.tokens + token_offset_) ^ half * 2 * sm80::kChunkBytes;
      Half codes[2 * kDown];
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i)
        sm80::LoadWords(Weights::Move(weights, 8 * i, 0), codes[i]);
#pragma unroll
      for (int octet = 0; octet < 2; ++octet) {
        uint32_t a[2 * kDown][4];
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          const auto factors = BitCast<__nv_bfloat162>(
              kIsNvfp4 ? Pack(DecodeNvfp4Scales(factors_[i], half)) : factors_[i]);
          Decode(codes[2 * i], octet, __low2bfloat162(factors), a[2 * i]);
          Decode(codes[2 * i + 1], octet, __high2bfloat162(factors), a[2 * i + 1]);
        }
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          uint32_t b[4];
          sm80::LoadWords(Tokens::Move(tokens, 8 * j, octet), b);
#pragma unroll
          for (int w = 0; w < 4; w += 2) {
#pragma unroll
            for (int i = 0; i < kDown; ++i) {
              const uint32_t *upper = a[2 * i] + w, *lower = a[2 * i + 1] + w;
              sm80::Mma<DType::kBFloat16>(sums[i][j], {upper[0], lower[0], upper[1], lower[1]},
                                          b[w], b[w + 1]);
            }
          }
        }
      }
    }
  }

  // Once the last step has been multiplied.
  __device__ __forceinline__ void Scale(const Operands& product, const sm80::Place& place,
                                        Tile::Sums& sums) const
    requires kIsNvfp4
  {
    ApplyGlobalScales<Tile>(product, place, sums);
  }

 private:
  // Two bfloat16s, from floats that have no further bits.
  static __device__ __forceinline__ uint32_t Pack(float2 values) {
    return sm80::Permute(__float_as_uint(values.x), __float_as_uint(values.y), 0x7632);
  }

  using Weights = sm80::Swizzled<encoding().weight_bytes()>;
  using Tokens = sm80::Swizzled<encoding().token_bytes()>;
  // An octet is 8 values: a chunk of a token, and a lane's share of two MMAs.
  static constexpr int kOctets = kMxBlockSize / 8;
  static constexpr int kBlockChunks = kBits / 4;
  using Half = uint32_t[kBits / 2];  // The codes of two octets.

  // Two multiplications, since their product may be out of range. Only the second can round.
  static __device__ __forceinline__ void Decode(const Half& codes, int octet, __nv_bfloat162 factor,
                                                uint32_t (&pairs)[4]) {
    sm80::NanWatch watch;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t word = codes[kBits == 4 ? octet : 2 * octet + pair / 2];
      __nv_bfloat162 values;
      if constexpr (kBits == 4) {
        values = __hmul2(BitCast<__nv_bfloat162>(sm80::WidenE2M1(word, pair)),
                         __float2bfloat162_rn(0x1p126f));
      } else if constexpr (kFormat == MxFormat::kE4M3) {
        watch.See(word);
        values = __hmul2(BitCast<__nv_bfloat162>(sm80::WidenE4M3<DType::kBFloat16>(word, pair % 2)),
                         __float2bfloat162_rn(0x1p120f));
      } else {
        values = BitCast<__nv_bfloat162>(sm80::WidenE5M2(word, pair % 2));
      }
      pairs[pair] = BitCast<uint32_t>(__hmul2(values, factor));
    }
    watch.Mark(pairs[3]);
  }

  WeightScales<Tile, ScaleCodes<kFormat>> scales_;
  uint32_t weight_offset_, token_offset_;
  uint32_t factors_[Tile::kDown];  // For rows g and g + 8 of each MMA. NVFP4's are still codes.
};

}  // namespace warpkiln::matmul::mx
