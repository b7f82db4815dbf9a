#include "kernels/matmul/sm100/planner.h"

#include "kernels/fp8_gemm/sm100/variants.h"

namespace warpkiln::matmul::fp8 {
namespace {

const char* CollectiveRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch / 10 != 10) return "it needs an sm_100 or sm_103 GPU";
  if (const char* reason = Refusal(kPromotingSpan, problem, device)) return reason;
  if (device.SharedBudget(1) < Collective::kSharedBytes) {
    return "the GPU has too little shared memory";
  }
  if (problem.experts) return "it serves no groups";
  if (problem.batch_invariant) return "its bits may differ from those of the kernel for small M";
  if (problem.has_bias) return "it adds no bias";
  if (problem.has_acc || problem.activation != Activation::kNone)
    return "it has no acc or activation";
  if (problem.b_has_row_scales) return "b_scale must have 128 x 128 blocks";
  if (!problem.scales_are_float32) return "the scales must be float32";
  if (!problem.out_is_aligned_bfloat16) {
    return "out must be bfloat16, with rows that start and end at multiples of 16 bytes";
  }
  if (problem.k % 16) return "K must be a multiple of 16";
  // Either may become the grid's second dimension.
  if (std::max(problem.m, problem.n) >= 1 << 22) return "M and N must be below 2^22";
  return nullptr;
}

std::vector<Schedule> CollectiveSchedules(const Problem& problem, const DeviceFacts& device) {
  const int64_t tiles =
      int64_t{CeilDiv(problem.m, Collective::kRows)} * CeilDiv(problem.n, Collective::kCols);
  const double waves = CeilDiv(tiles, std::max(1, device.sm_count / 2));
  // Each block of a pair loads half of either operand.
  const double span = sm100::LoadCycles((Collective::kRows + Collective::kCols) / 2 * kBlockK);
  constexpr double kStartAndEnd = 3500;
  const double cycles = waves * problem.k_blocks() * span + kStartAndEnd;
  return {{.cost_us = sm100::CostUs(kPromotingSpan, problem, device, cycles),
           .blocks = int(2 * tiles),
           .tile_rows = Collective::kRows,
           .weight_rows = Collective::kCols,
           .pair_m = 2}};
}

}  // namespace

Variant PromotingVariant(LaunchFunction launch) {
  return {"sm100_promoting", std::bind_front(sm100::Refusal, kPromotingSpan),
          std::bind_front(sm100::Schedules, kPromotingSpan), launch};
}

Variant CollectiveVariant(LaunchFunction launch) {
  return {.name = "sm100_cutlass",
          .refusal = CollectiveRefusal,
          .schedules = CollectiveSchedules,
          .launch = launch,
          .serves_groups = false};
}

}  // namespace warpkiln::matmul::fp8
