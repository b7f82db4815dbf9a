// A step of the mma.sync pipeline for two MXFP4 or two NVFP4 operands. They stay packed, and an MMA
// takes 64 values of K.
#pragma once

#include "kernels/mx_gemm/sm120/step.cuh"
#include "kernels/mx_gemm/unsigned_scales.h"

namespace warpkiln::matmul::mx {

template <class Tile, MxFormat kFormat>
class PackedStep {
  static constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4;
  static constexpr int kMmaDepth = 64;
  using Codes = ScaleCodes<kFormat>;

 public:
  using TileT = Tile;

  static constexpr sm80::Encoding encoding() {
    return {.depth = kStepDepth, .token_bits = 4, .weight_bits = 4, .mma_depth = kMmaDepth};
  }

  __device__ PackedStep(const Operands& product, const sm80::Place& place)
      : weights_(place.warp_row),
        tokens_(place.warp_token),
        weight_scales_(product, place),
        token_scales_(product.a_scale, 0, place.first_token + place.warp_token,
                      place.tokens - place.warp_token, product.k) {}

  // Lanes t = 2h and 2h + 1 have fetched the two halves of MMA h's scales, and now join them.
  __device__ __forceinline__ void Advance(int next_step) {
#pragma unroll
    for (int i = 0; i < Tile::kDown; ++i) {
      rows_[i] = Join(weight_scales_[2 * i], weight_scales_[2 * i + 1]);
    }
#pragma unroll
    for (int j = 0; j < Tile::kAcross; ++j) columns_[j] = Join(token_scales_[j], token_scales_[j]);
    weight_scales_.Fetch(next_step);
    token_scales_.Fetch(next_step);
  }

  template <int kDown, int kAcross>
  __device__ __forceinline__ void Multiply(sm80::Stage stage, Tile::Sums& sums) const {
    static_assert(kDown == Tile::kDown && kAcross == Tile::kAcross && kAcross % 2 == 0);
#pragma unroll
    for (int h = 0; h < kStepDepth / kMmaDepth; ++h) {
      const int holder = 2 * h + sm80::Lane() % 2;
      uint32_t b[kAcross / 2][4], b_scales[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        if (j % 2 == 0) tokens_.Load(stage.tokens, 8 * j, h, b[j / 2]);
        b_scales[j] = __shfl_sync(~0u, columns_[j], holder, kStepBlocks);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        uint32_t a[4];
        weights_.Load(stage.weights, 16 * i, h, a);
        const uint32_t a_scale = __shfl_sync(~0u, rows_[i], holder, kStepBlocks);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          sm120::PackedMma<kMmaDepth / BlockSizeOf(kFormat)>(
              sums[i][j], a, b[j / 2][j % 2], b[j / 2][j % 2 + 2], a_scale, b_scales[j]);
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
  // Each of two neighbouring lanes has a half of both words, and gets the one of its own parity.
  static __device__ __forceinline__ uint32_t Join(uint32_t even, uint32_t odd) {
    constexpr int kShift = 8 * sizeof(Codes);
    const bool is_odd = sm80::Lane() % 2;
    const uint32_t other = __shfl_xor_sync(~0u, is_odd ? even : odd, 1);
    const uint32_t word = is_odd ? other | odd << kShift : even | other << kShift;
    return kIsNvfp4 ? UnsignedScales(word) : word;
  }

  // Pairs of codes move as the 8-bit formats do.
  CodeReader<8, kStepDepth / 2> weights_, tokens_;
  WeightScales<Tile, Codes> weight_scales_;
  StepScales<Tile::kAcross, Codes> token_scales_;
  // The current scales of MMA t / 2: for its row g + 8 (t % 2), and for its column g.
  uint32_t rows_[Tile::kDown], columns_[Tile::kAcross];
};

}  // namespace warpkiln::matmul::mx
