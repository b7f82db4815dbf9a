// The FP8 GEMM on tensor memory. Its scales are float32, which the tensor cores cannot apply. So
// each block of K is multiplied into a buffer of its own, and two warpgroups scale it and add it to
// sums in registers. A thread has one row of b, so a scale for each row costs nothing extra.
#pragma once

#include "kernels/fp8_gemm/sm100/operands.cuh"

namespace warpkiln::matmul::fp8 {

class Promoting {
 public:
  using Params = TmemOperands;
  static constexpr sm100::CtaGroup kGroup = sm100::CtaGroup::kOne;
  static constexpr int kWorkers = 8, kSpanWords = 1;
  static constexpr bool kScalesTokens = kPromotingSpan.scales_tokens;
  static constexpr sm100::Arrivals kArrivals{.scales_read = kWorkers, .sums_read = kWorkers};

  __device__ Promoting(const Params& params, const sm100::Block& block, sm100::TmemSums memory)
      : params_(params), block_(block), memory_(memory) {}

  __device__ void LoadSpan(sm100::Tile tile, int span, const sm100::Ring& stages) const {
    params_.LoadSpan(block_, tile, span, stages);
  }

  static constexpr int RowAt(int position) { return position; }

  __device__ void FetchScales(sm100::Tile tile, bool of_weights, const sm100::ScaleRows& rows,
                              int word, sm100::ScaleWords& words) const {
    const Matrix scales = params_.scales(tile, of_weights);
    const int shift = params_.shift(of_weights);
    // With the dtype a constant, all the loads are in flight together.
    const auto fetch = [&](DType dtype) {
#pragma unroll
      for (int i = 0; i < sm100::kRowsPerLane; ++i) {
        const float scale = LoadFloat(scales.data, dtype, scales.Offset(rows[i] >> shift, word));
        words[i] = BitCast<uint32_t>(scale);
      }
    };
    if (scales.dtype == DType::kFloat32) return fetch(DType::kFloat32);
    scales.dtype == DType::kBFloat16 ? fetch(DType::kBFloat16) : fetch(DType::kE8M0);
  }

  __device__ void Multiply() const {
    sm100::Ring stages = block_.stages(), products = block_.sums(kBuffers);
    block_.ForEachTile([&](sm100::Tile tile) {
#pragma unroll 1
      for (int span = block_.first_span(); span < block_.end_span(); ++span) {
        products.AwaitEmpty();
        stages.AwaitFull();
        const auto weights = sm100::SwizzledAt(block_.weights(stages));
        const auto tokens = sm100::SwizzledAt(block_.tokens(stages));
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          MultiplyE4M3(buffer(products), weights.Step(step), tokens.Step(step), tile.tokens,
                       step > 0);
        }
        sm100::ArriveWhenDone(stages.empty());
        sm100::ArriveWhenDone(products.full());
        stages.Advance();
        products.Advance();
      }
    });
  }

  // The two warpgroups take a tile's chunks in turn.
  __device__ void Work(int warp) const {
    sm100::Ring scales = block_.scales(), products = block_.sums(kBuffers);
    block_.ForEachTile([&](sm100::Tile tile) {
      const sm100::ColumnStore store(block_, tile);
      float sums[kMaxTokens / kChunk / 2][kChunk] = {};
      const auto for_each_chunk = [&](auto body) {
#pragma unroll
        for (int i = 0; i < kMaxTokens / kChunk / 2; ++i) {
          const int chunk = 2 * i + warp / 4;
          if (chunk * kChunk < tile.tokens) body(chunk, sums[i]);
        }
      };
      const auto promote = [&](int, const char* groups) {
        const float b_scale = reinterpret_cast<const float*>(groups)[threadIdx.x % 128];
        const auto* a_scales = reinterpret_cast<const float4*>(groups + sm100::kGroupBytes);
        products.AwaitFull();
        for_each_chunk([&](int chunk, float (&sum)[kChunk]) {
          AddScaled(buffer(products).Advance<kChunk>(chunk), a_scales + chunk * kChunk / 4, b_scale,
                    sum);
        });
        sm100::ArriveAsWarp(products.empty());
        products.Advance();
      };
      sm100::ForEachScaledSpan<kSpanWords>(block_, scales, promote,
                                           [](sm90::Barrier& slot) { sm100::ArriveAsWarp(slot); });
      for_each_chunk([&](int chunk, float (&sum)[kChunk]) { store.Store(chunk, sum); });
    });
  }

 private:
  static constexpr int kChunk = sm100::kChunk, kMaxTokens = kPromotingSpan.max_tokens;
  static constexpr int kBuffers = sm100::kTmemColumns / kMaxTokens;
  static_assert(kBuffers <= sm100::Block::kMaxSums);

  __device__ sm100::TmemSums buffer(const sm100::Ring& products) const {
    return memory_.Advance<kMaxTokens>(products.index());
  }

  static __device__ __forceinline__ void AddScaled(sm100::TmemSums products, const float4* a_scales,
                                                   float b_scale, float (&sum)[kChunk]) {
    float product[kChunk];
    Load(products, product);
    const auto add_pair = [&](int i, float2 a_scale) {
      const float2 pair = __ffma2_rn({product[i], product[i + 1]},
                                     __fmul2_rn(a_scale, {b_scale, b_scale}), {sum[i], sum[i + 1]});
      sum[i] = pair.x, sum[i + 1] = pair.y;
    };
#pragma unroll
    for (int i = 0; i < kChunk; i += 4) {
      const float4 four = a_scales[i / 4];
      add_pair(i, {four.x, four.y});
      add_pair(i + 2, {four.z, four.w});
    }
  }

  const Params& params_;
  const sm100::Block& block_;
  sm100::TmemSums memory_;
};

}  // namespace warpkiln::matmul::fp8
