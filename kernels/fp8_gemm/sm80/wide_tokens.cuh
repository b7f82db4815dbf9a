// FP8 with many tokens, on a chip with no FP8 MMA. Widening them in every warp that reads them
// costs more than the MMAs do, so a kernel of its own does it once, into the workspace.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/fp8_gemm/sm80/step.cuh"
#include "kernels/matmul/sm80/loader.cuh"

namespace warpkiln::matmul::fp8 {

struct WidenParams {
  sm80::Source a;
  Matrix a_scale;
  int m, k, chunks;  // A row has that many chunks of codes.
  uint4* wide;    // (M, 16 chunks) float16. Each chunk's low pairs come first, then its high ones.
  float* scales;  // (blocks of K, M), times kWideningLoss.
};

// A thread takes a chunk.
static __global__ void WidenTokens(const __grid_constant__ WidenParams p) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, row = index / p.chunks;
  const int col = (index - row * p.chunks) * sm80::kChunkBytes;
  const char* from = p.a.data + row * p.a.row_stride + col * p.a.col_stride;
  AwaitPreviousKernel();
  if (row >= p.m) return;

  uint32_t codes[4], pairs[2][4];
  if (p.a.aligned && col + sm80::kChunkBytes <= p.k) {
    const uint4 chunk = *reinterpret_cast<const uint4*>(from);
    memcpy(codes, &chunk, sizeof(codes));
  } else {
    sm80::GatherChunk<uint8_t>(from, p.a.col_stride, p.k - col, codes);
  }
  if (col % kBlockK == 0) {
    const int64_t block = col / kBlockK, at = p.a_scale.Offset(row, block);
    p.scales[block * p.m + row] = kWideningLoss * LoadFloat(p.a_scale.data, p.a_scale.dtype, at);
  }
  sm80::NanWatch watch;
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    watch.See(codes[w]);
    for (int pair : {0, 1}) pairs[pair][w] = sm80::WidenE4M3<DType::kFloat16>(codes[w], pair);
  }
  watch.Mark(pairs[0][0]);
  for (int pair : {0, 1}) p.wide[2 * index + pair] = BitCast<uint4>(pairs[pair]);
}

// `a` and `a_scale` are what WidenTokens wrote. It has one team, so its steps come in order.
template <class Tile>
class WideTokenStep {
 public:
  using TileT = Tile;

  static constexpr sm80::Encoding encoding() {
    return {.depth = kBlockK,
            .token_bits = 16,
            .weight_bits = 8,
            .mma_depth = 16,
            .weight_work = 5,
            .token_padding = 16};
  }

  __device__ WideTokenStep(const Operands& product, const sm80::Place& place)
      : product_(product),
        weights_(place),
        tokens_(place),
        weight_scales_(product, place),
        token_scales_(static_cast<const float*>(product.a_scale.data) + place.first_token +
                      sm80::Lane()),
        token_count_(place.tokens) {
    static_assert(Tile::shape().max_teams == 1 && Tile::shape().tokens == Tile::kWarpTokens);
  }

  __device__ __forceinline__ void Advance(int next_block) {
    weight_scales_.template Advance<false>(kWideningLoss, next_block);
  }

  // All partial sums are in registers at once, so that no MMA waits for the one before.
  template <int kDown, int kAcross>
  __device__ __forceinline__ void Multiply(sm80::Stage stage, Tile::Sums& sums) {
    float token_scales[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      token_scales[i] = 32 * i + sm80::Lane() < token_count_ ? __ldca(token_scales_ + 32 * i) : 0;
    }
    token_scales_ += product_.a_scale.col_stride;

    typename Tile::Sums partial = {};
    sm80::NanWatch watches[kDown][2];
    // Unrolled, this spills on sm_80.
#if __CUDA_ARCH__ >= 890
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int slice = 0; slice < sm80::kSlices; ++slice) {
      uint32_t a[kDown][2][4];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        uint32_t codes[4];
        weights_.Load(stage, i, slice, codes);
        WidenSlice(codes, slice, watches[i], a[i]);
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        uint32_t b[4];
        tokens_.Load(stage, j, 2 * slice, b);
#pragma unroll
        for (int each = 0; each < 2 * kDown; ++each) {
          const int half = each / kDown, i = each % kDown;
          sm80::Mma<DType::kFloat16>(partial[i][j], a[i][half], b[2 * half], b[2 * half + 1]);
        }
      }
    }
    if (product_.b_scale_shift() == 0) {
      const float2 rows[] = {weight_scales_.ForRows(0), weight_scales_.ForRows(1)};
      return AddAll(partial, rows, token_scales, sums);
    }
    // The warp's rows share a scale, which saves a multiplication for each sum.
    const float shared = weight_scales_.ForRows(0).x;
#pragma unroll
    for (float& scale : token_scales) scale *= shared;
    AddAll(partial, {{1, 1}, {1, 1}}, token_scales, sums);
  }

 private:
  static constexpr int kPerLane = CeilDiv(Tile::kWarpTokens, 32);

  static __device__ __forceinline__ void AddAll(const Tile::Sums& partial,
                                                const float2 (&rows)[Tile::kDown],
                                                const float* token_scales, Tile::Sums& sums) {
#pragma unroll
    for (int j = 0; j < Tile::kAcross; ++j) {
      const float2 tokens = TokenScales(token_scales, j);
#pragma unroll
      for (int i = 0; i < Tile::kDown; ++i) AddScaled(partial[i][j], rows[i], tokens, sums[i][j]);
    }
  }

  const Operands& product_;
  sm80::WeightFragments<Tile> weights_;
  sm80::TokenFragments<2 * kBlockK> tokens_;
  WeightScales<Tile> weight_scales_;
  const float* token_scales_;
  int token_count_;
};

}  // namespace warpkiln::matmul::fp8
