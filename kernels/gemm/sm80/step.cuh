// A step of the mma.sync pipeline for 16-bit operands, which need no decoding.
#pragma once

#include "kernels/matmul/sm80/fragments.cuh"

namespace warpkiln::matmul::halves {

template <class Tile, bool kTransposed>
class HalfStep {
 public:
  using TileT = Tile;

  static constexpr sm80::Encoding encoding() {
    return {.depth = 16 * sm80::kSlices,
            .token_bits = 16,
            .weight_bits = 16,
            .mma_depth = 16,
            .transposed = kTransposed};
  }

  __device__ HalfStep(const Operands& product, const sm80::Place& place)
      : weights_(place), tokens_(place), is_float16_(product.b.first.dtype == DType::kFloat16) {}

  __device__ void Advance(int) {}

  template <int kDown, int kAcross>
  __device__ __forceinline__ void Multiply(sm80::Stage stage, Tile::Sums& sums) const {
    if (is_float16_) return MultiplyAs<DType::kFloat16, kDown, kAcross>(stage, sums);
    MultiplyAs<DType::kBFloat16, kDown, kAcross>(stage, sums);
  }

 private:
  template <DType kType, int kDown, int kAcross>
  __device__ __forceinline__ void MultiplyAs(sm80::Stage stage, Tile::Sums& sums) const {
    uint32_t b[kAcross][4];
#pragma unroll
    for (int slice = 0; slice < sm80::kSlices; ++slice) {
      const int first = slice % 2 * 2;
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        uint32_t a[4];
        weights_.Load(stage, i, slice, a);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          if (i == 0 && first == 0) tokens_.Load(stage, j, slice, b[j]);
          sm80::Mma<kType>(sums[i][j], a, b[j][first], b[j][first + 1]);
        }
      }
    }
  }

  sm80::WeightFragments<Tile, kTransposed> weights_;
  sm80::TokenFragments<> tokens_;
  bool is_float16_;
};

}  // namespace warpkiln::matmul::halves
