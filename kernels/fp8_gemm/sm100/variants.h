// The rows of the variant table for chips with tensor memory.
#pragma once

#include "kernels/fp8_gemm/sm100/collective.h"
#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/sm100/layout.h"

namespace warpkiln::matmul::fp8 {

inline constexpr sm100::SpanShape kPromotingSpan{
    .depth = kBlockK,
    .weight_bytes = kBlockK,
    .token_bytes = kBlockK,
    .scales_tokens = true,
    .max_tokens = 128,
    .max_stages = sm100::kMaxStages,
    .weight_dram_bytes = kBlockK,
    .cycles_per_token = 2.5,
    .least_cycles = 256,
};

void LaunchPromoting(const Operands& op, const Schedule& schedule, Stream stream);

inline void LaunchCollective(const Operands& op, const Schedule&, Stream stream) {
  Collective{
      op.m, op.n, op.k, op.a.first, op.b.first, op.a_scale, op.b_scale.first, op.epilogue.out.first}
      .Launch(stream);
}

// They take their launches, so that a build without a kernel does not refer to it.
Variant PromotingVariant(LaunchFunction launch);
Variant CollectiveVariant(LaunchFunction launch);

}  // namespace warpkiln::matmul::fp8
