// The FP8 GEMM on tensor memory when both operands' scales are e8m0. To the tensor cores that is
// MXFP8 in which four blocks of 32 have the same scale, so the sums stay in tensor memory.
#pragma once

#include "kernels/fp8_gemm/sm100/operands.cuh"
#include "kernels/matmul/sm100/scaled_sums.cuh"

namespace warpkiln::matmul::fp8 {

class PowersOfTwo {
  using Sums = sm100::ScaledSums<sm100::ScaledKind::kBytes, kPromotingSpan.max_tokens>;
  static_assert(kPromotingSpan.max_stages <= Sums::kMaxStages);

 public:
  using Params = TmemOperands;
  static constexpr sm100::CtaGroup kGroup = sm100::CtaGroup::kOne;
  static constexpr int kWorkers = Sums::kWarps, kSpanWords = Sums::kSpanWords;
  static constexpr bool kScalesTokens = kPromotingSpan.scales_tokens;
  static constexpr sm100::Arrivals kArrivals{.sums_read = kWorkers};

  __device__ PowersOfTwo(const Params& params, const sm100::Block& block,
                         sm100::TmemPtr<float, 32> memory)
      : params_(params), block_(block), sums_(block, memory) {}

  __device__ void LoadSpan(sm100::Tile tile, int span, const sm100::Ring& stages) const {
    params_.LoadSpan(block_, tile, span, stages);
  }

  static constexpr int RowAt(int position) { return sm100::ScaleRowAt(position); }

  __device__ void FetchScales(sm100::Tile tile, bool of_weights, const sm100::ScaleRows& rows,
                              int word, sm100::ScaleWords& words) const {
    const Matrix scales = params_.scales(tile, of_weights);
    const auto* codes = static_cast<const uint8_t*>(scales.data);
#pragma unroll
    for (int i = 0; i < sm100::kRowsPerLane; ++i) {
      words[i] = codes[scales.Offset(rows[i] >> params_.shift(of_weights), word)] * 0x01010101u;
    }
  }

  __device__ void Multiply() const {
    sums_.Multiply(sm100::NarrowFormat::kE4M3, sm100::NarrowFormat::kE4M3);
  }

  __device__ void Work(int) const { sums_.Drain(); }

 private:
  const Params& params_;
  const sm100::Block& block_;
  Sums sums_;
};

}  // namespace warpkiln::matmul::fp8
