// The rows of the variant table for chips with tensor memory.
#pragma once

#include "kernels/fp8_gemm/sm100/collective.h"
#include "kernels/fp8_gemm/variant.h"
#include "kernels/matmul/sm100/layout.h"

namespace warpkiln::fp8_gemm {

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

using LaunchFunction = void (*)(const Operands&, const Schedule&, Stream);

void LaunchPromoting(const Operands& op, const Schedule& schedule, Stream stream);

inline void LaunchCollective(const Operands& op, const Schedule&, Stream stream) {
  Collective{op.m, op.n, op.k, op.a, op.b.first, op.a_scale, op.b_scale.first, op.out}.Launch(
      stream);
}

// They take their launches, so that a build without a kernel does not refer to it.
Variant PromotingVariant(LaunchFunction launch);
Variant CollectiveVariant(LaunchFunction launch);

}  // namespace warpkiln::fp8_gemm
