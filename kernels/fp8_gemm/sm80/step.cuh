// A step of the mma.sync pipeline for FP8: one block of K, summed apart and then scaled.
//
// Where codes are widened to float16, an MMA takes a chunk of 16: the low pair of each word as its
// first half of K, and the high pair as its second. Both operands and all steps agree on that
// order, so a row gets the same bits from each.
#pragma once

#include "kernels/device/sm80/widen.cuh"
#include "kernels/fp8_gemm/sm80/scales.cuh"
#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/sm80/fragments.cuh"

namespace warpkiln::matmul::fp8 {

// A slice of 16 rows of b becomes two MMAs' operands. The last slice stands for any NaN.
__device__ __forceinline__ void WidenSlice(const uint32_t (&codes)[4], int slice,
                                           sm80::NanWatch (&watches)[2], uint32_t (*a)[4]) {
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    watches[w % 2].See(codes[w]);
    a[w / 2][w % 2] = sm80::WidenE4M3<DType::kFloat16>(codes[w], 0);
    a[w / 2][w % 2 + 2] = sm80::WidenE4M3<DType::kFloat16>(codes[w], 1);
  }
  if (slice + 1 < sm80::kSlices) return;
  watches[0].Mark(a[1][2]);
  watches[1].Mark(a[1][3]);
}

// Both operands are codes. With kWidens they are widened in registers.
template <class Tile, bool kWidens>
class CodeStep {
 public:
  using TileT = Tile;

  static constexpr sm80::Encoding encoding() {
    return {.depth = kBlockK,
            .token_bits = 8,
            .weight_bits = 8,
            .mma_depth = kWidens ? 16 : 32,
            .token_work = kWidens ? 4 : 0,
            .weight_work = kWidens ? 5 : 2};
  }

  __device__ CodeStep(const Operands& product, const sm80::Place& place)
      : weights_(place),
        tokens_(place),
        weight_scales_(product, place),
        token_scales_(product.a_scale, 0, place.first_token + place.warp_token,
                      place.first_token + place.tokens, 0),
        rows_(place.rows - place.warp_row) {}

  __device__ __forceinline__ void Advance(int next_block) {
    const auto advance = [&]<bool kFloat32>(std::bool_constant<kFloat32>) {
      weight_scales_.template Advance<kFloat32>(kWidens ? kWideningLoss : 1, next_block);
      token_scales_.template Advance<kFloat32>(kWidens ? kWideningLoss : 1, next_block);
    };
    // The usual dtypes cost one branch in all.
    weight_scales_.are_float32() & token_scales_.are_float32() ? advance(std::true_type{})
                                                               : advance(std::false_type{});
  }

  // The tokens stay in registers, so that only 16 rows need partial sums at a time.
  template <int kDown, int kAcross>
  __device__ __forceinline__ void Multiply(sm80::Stage stage, Tile::Sums& sums) const {
    uint32_t b[kAcross][kMmas][2];
    float2 token_scales[kAcross];
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      LoadTokens(stage, j, b[j]);
      token_scales[j] = token_scales_.ForTokens(j);
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      // Without a branch here, ptxas scales at the end of the step, and keeps all partial sums.
      if (kDown > 2 && i > 0 && i * sm80::kMmaRows >= rows_) return;
      const float2 row_scales = weight_scales_.ForRows(i);
      uint32_t a[kMmas][4];
      sm80::NanWatch watches[2];
#pragma unroll
      for (int slice = 0; slice < sm80::kSlices; ++slice) {
        uint32_t codes[4];
        weights_.Load(stage, i, slice, kWidens ? codes : a[slice]);
        if constexpr (kWidens) WidenSlice(codes, slice, watches, a + 2 * slice);
      }
      float partial[kAcross][4] = {};
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          sm80::Mma<kType>(partial[j], a[mma], b[j][mma][0], b[j][mma][1]);
        }
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        AddScaled(partial[j], row_scales, token_scales[j], sums[i][j]);
      }
    }
  }

 private:
  static constexpr DType kType = kWidens ? DType::kFloat16 : DType::kE4M3;
  static constexpr int kMmas = kBlockK / encoding().mma_depth;

  __device__ __forceinline__ void LoadTokens(sm80::Stage stage, int j,
                                             uint32_t (&b)[kMmas][2]) const {
    sm80::NanWatch watch;
#pragma unroll
    for (int slice = 0; slice < sm80::kSlices; slice += 2) {
      uint32_t words[4];
      tokens_.Load(stage, j, slice, words);
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        if constexpr (kWidens) {
          watch.See(words[w]);
          b[2 * slice + w][0] = sm80::WidenE4M3<kType>(words[w], 0);
          b[2 * slice + w][1] = sm80::WidenE4M3<kType>(words[w], 1);
        } else {
          b[slice + w / 2][w % 2] = words[w];
        }
      }
    }
    watch.Mark(b[kMmas - 1][1]);
  }

  sm80::WeightFragments<Tile> weights_;
  sm80::TokenFragments<> tokens_;
  WeightScales<Tile> weight_scales_;
  WarpScales<Tile::kWarpTokens> token_scales_;
  int rows_;  // Those of the warp's that have outputs, or more.
};

}  // namespace warpkiln::matmul::fp8
