// A step of the mma.sync pipeline for two MX operands, whose scales the tensor cores apply.
#pragma once

#include "kernels/device/sm120/scaled_mma.cuh"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/mx_gemm/sm80/scales.cuh"

namespace warpkiln::matmul::mx {

// Reads an operand's codes, a byte each, for one block of 16 of a warp's rows. words[w] holds
// values 4t to 4t + 3 of half w / 2 of the block, for row g + 8 (w % 2).
template <int kBits, int kRowBytes = kStepDepth * kBits / 8>
class CodeReader {
 public:
  __device__ explicit CodeReader(int first_row)
      : offset_(kBits == 8
                    ? Swizzle::Offset(first_row + sm80::Lane() % 16, sm80::Lane() / 16)
                    : Swizzle::Offset(first_row + sm80::Lane() / 4, 0) + sm80::Lane() % 4 * 2) {}

  __device__ __forceinline__ void Load(uint32_t tile, int row, int block,
                                       uint32_t (&words)[4]) const {
    if constexpr (kBits == 8) {
      sm80::LoadMatrices(Swizzle::Move(tile + offset_, row, 2 * block), words);
    } else {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        const uint32_t address = Swizzle::Move(tile + offset_, row + w % 2 * 8, block) + w / 2 * 8;
        words[w] = sm120::SpreadE2M1(*static_cast<uint16_t*>(__cvta_shared_to_generic(address)));
      }
    }
  }

 private:
  using Swizzle = sm80::Swizzled<kRowBytes>;

  uint32_t offset_;
};

// The two 8-bit formats share a kernel. At least one operand is in one of them.
template <class Tile, int kTokenBits, int kWeightBits>
class ScaledStep {
 public:
  using TileT = Tile;

  static constexpr sm80::Encoding encoding() {
    return {.depth = kStepDepth,
            .token_bits = kTokenBits,
            .weight_bits = kWeightBits,
            .mma_depth = kMxBlockSize,
            .token_work = kTokenBits == 4 ? 5 : 0,
            .weight_work = kWeightBits == 4 ? 5 : 0};
  }

  __device__ ScaledStep(const Operands& product, const sm80::Place& place)
      : product_(product),
        weights_(place.warp_row),
        tokens_(place.warp_token),
        weight_scales_(product, place),
        token_scales_(product.a_scale, 0, place.first_token + place.warp_token,
                      place.tokens - place.warp_token, product.k) {}

  __device__ __forceinline__ void Advance(int next_step) {
#pragma unroll
    for (int i = 0; i < Tile::kDown; ++i) {
      row_pairs_[i] = weight_scales_[2 * i] | weight_scales_[2 * i + 1] << 8;
    }
#pragma unroll
    for (int j = 0; j < Tile::kAcross; ++j) columns_[j] = token_scales_[j];
    weight_scales_.Fetch(next_step);
    token_scales_.Fetch(next_step);
  }

  template <int kDown, int kAcross>
  __device__ __forceinline__ void Multiply(sm80::Stage stage, Tile::Sums& sums) const {
    static_assert(kDown == Tile::kDown && kAcross == Tile::kAcross && kAcross % 2 == 0);
    WithFormat<kWeightBits>(product_.b, [&](auto weight_type) {
      WithFormat<kTokenBits>(product_.a, [&](auto token_type) {
        MultiplyAs<decltype(weight_type)::value, decltype(token_type)::value>(stage, sums);
      });
    });
  }

 private:
  template <int kBits, class Body>
  static __device__ __forceinline__ void WithFormat(const MatrixStack& codes, Body body) {
    if constexpr (kBits == 4) {
      body(std::integral_constant<DType, DType::kE2M1x2>{});
    } else if (codes.first.dtype == DType::kE4M3) {
      body(std::integral_constant<DType, DType::kE4M3>{});
    } else {
      body(std::integral_constant<DType, DType::kE5M2>{});
    }
  }

  template <DType kWeightType, DType kTokenType>
  __device__ __forceinline__ void MultiplyAs(sm80::Stage stage, Tile::Sums& sums) const {
#pragma unroll
    for (int block = 0; block < kStepBlocks; ++block) {
      uint32_t b[Tile::kAcross / 2][4], b_scales[Tile::kAcross];
#pragma unroll
      for (int j = 0; j < Tile::kAcross; ++j) {
        if (j % 2 == 0) tokens_.Load(stage.tokens, 8 * j, block, b[j / 2]);
        b_scales[j] = __shfl_sync(~0u, columns_[j], block, kStepBlocks);
      }
#pragma unroll
      for (int i = 0; i < Tile::kDown; ++i) {
        uint32_t a[4];
        weights_.Load(stage.weights, 16 * i, block, a);
        const uint32_t a_scale =
            __shfl_sync(~0u, row_pairs_[i], block, kStepBlocks) >> sm80::Lane() % 2 * 8;
#pragma unroll
        for (int j = 0; j < Tile::kAcross; ++j) {
          sm120::ScaledMma<kWeightType, kTokenType>(sums[i][j], a, b[j / 2][j % 2],
                                                    b[j / 2][j % 2 + 2], a_scale, b_scales[j]);
        }
      }
    }
  }

  const Operands& product_;
  CodeReader<kWeightBits> weights_;
  CodeReader<kTokenBits> tokens_;
  WeightScales<Tile> weight_scales_;
  StepScales<Tile::kAcross> token_scales_;
  // The current scales of block t: for rows g and g + 8 of each MMA, and for its column g.
  uint32_t row_pairs_[Tile::kDown], columns_[Tile::kAcross];
};

}  // namespace warpkiln::matmul::mx
