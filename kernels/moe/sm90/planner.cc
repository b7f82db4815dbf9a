// When the Hopper variants serve a layer, and how they rank beside the sorted one.
#include <cmath>

#include "kernels/moe/sm90/fp8_stream_shape.h"
#include "kernels/moe/sm90/mx_stream_shape.h"
#include "kernels/moe/sm90/variants.h"

namespace warpkiln::moe {
namespace {

constexpr int kFewTokens = 16;

// The experts that have a token, if routing is uniform.
double LikelyExperts(const Problem& problem) {
  const double missed = std::max(0.0, 1 - double(problem.topk) / problem.all_experts);
  return problem.experts * (1 - std::pow(missed, problem.tokens));
}

// The steps of a block's busiest warp. Starting a slab and adding its parts count as some more.
double WarpSteps(double slabs, int steps, int parts) {
  const int teams = kStreamWarps / parts;
  const double rounds = slabs > 4 * teams ? slabs / teams + 0.5 : std::ceil(slabs / teams);
  return rounds * (CeilDiv(steps, parts) + (parts > 1 ? 2.5 : 1));
}

const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.pairs() == 0 || problem.inner == 0) return "the experts have nothing to multiply";
  if (!problem.weights_are_aligned) {
    return "the rows of w_up and w_down must be contiguous and 16-byte aligned";
  }
  return nullptr;
}

const char* StreamRefusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = HopperRefusal(problem, device)) return reason;
  if (problem.batch_invariant) return "a larger batch would be summed in another order";
  if (problem.hidden % 16 || problem.inner % 16) return "hidden and inner must be multiples of 16";
  if (int64_t{problem.pairs()} * std::max(problem.up_rows(), problem.hidden) > INT32_MAX)
    return "the experts are too large";
  return nullptr;
}

}  // namespace

const char* Fp8StreamRefusal(const Problem& problem, const DeviceFacts& device) {
  static_assert(Fp8StreamLayout::kMaxPairs == 4096 && Fp8StreamLayout::kMaxExperts == 1152);
  if (!problem.format.is_fp8()) return "the weights must be FP8";
  if (problem.pairs() > Fp8StreamLayout::kMaxPairs)
    return "topk_ids must have at most 4096 elements";
  if (problem.experts > Fp8StreamLayout::kMaxExperts) return "it takes at most 1152 experts";
  return StreamRefusal(problem, device);
}

std::vector<Schedule> Fp8StreamSchedules(const Problem& problem, const DeviceFacts&) {
  constexpr int kFew = Fp8StreamLayout::kFewColumns, kMany = Fp8StreamLayout::kManyColumns;
  constexpr int kMostQuantisedTokens = 64;  // Beyond that, busy experts make it the slower.
  const double rows = double(problem.pairs()) / problem.all_experts;
  const bool is_few = problem.tokens <= kFewTokens ||
                      (problem.tokens <= kMostQuantisedTokens && rows <= kFew / 1.5);
  return {{.cost_us = is_few ? 0 : kSortedCost + 2, .columns = kFew},
          {.cost_us = kSortedCost + (rows <= kMany / 1.25 ? -1 : 1), .columns = kMany}};
}

const char* MxStreamRefusal(const Problem& problem, const DeviceFacts& device) {
  if (!problem.format.is_mx()) return "the weights must be MX or NVFP4";
  if (problem.pairs() > kMaxStreamPairs) return "topk_ids must have at most 384 elements";
  if (const char* reason = StreamRefusal(problem, device)) return reason;
  if ((problem.hidden | problem.inner) % kMxBlockSize) {
    return "hidden and inner must be multiples of 32";
  }
  if (!problem.scales_run_along_k) {
    return "the weights must have scales, with contiguous rows, at multiples of 4 bytes for NVFP4";
  }
  return MxStreamSchedules(problem, device).empty() ? "a token does not fit in shared memory"
                                                    : nullptr;
}

std::vector<Schedule> MxStreamSchedules(const Problem& problem, const DeviceFacts& device) {
  const double groups = LikelyExperts(problem);
  const double up_slabs = groups * CeilDiv(problem.up_rows(), kSlabRows) / device.sm_count;
  const double down_slabs = groups * (problem.hidden / kSlabRows) / device.sm_count;
  const int up_steps = StepsOf(problem, problem.hidden),
            down_steps = StepsOf(problem, problem.inner);
  const bool is_sparse = problem.tokens <= kFewTokens;
  std::vector<Schedule> schedules;
  for (int up = 1; up <= std::min(kStreamWarps, up_steps); ++up) {
    for (int down = 1; down <= std::min(kStreamWarps, down_steps); ++down) {
      if (kStreamWarps % up || kStreamWarps % down) continue;
      const double steps =
          WarpSteps(up_slabs, up_steps, up) + WarpSteps(down_slabs, down_steps, down);
      const float cost = (is_sparse ? 0 : kSortedCost) + steps / (steps + 100);
      const Schedule schedule{cost, up, down};
      const auto fits = [&](bool is_up) { return GroupPairsOf(problem, schedule, is_up, device); };
      if (fits(true) && fits(false)) schedules.push_back(schedule);
    }
  }
  return schedules;
}

const char* GatheringRefusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = HopperRefusal(problem, device)) return reason;
  if (!problem.format.is_fp8() || problem.up_has_row_scales) {
    return "w_up must be FP8, with scales for blocks of 128 x 128";
  }
  if (problem.has_up_bias) return "it takes no up_bias";
  const bool gated = matmul::IsGated(problem.activation);
  if (matmul::Alternates(problem.activation) || problem.inner % (gated ? kFp8BlockSize : 16)) {
    return "its gate or up rows would straddle the blocks of w_up_scale";
  }
  return nullptr;
}

std::vector<Schedule> GatheringSchedules(const Problem& problem, const DeviceFacts&) {
  const double rows = double(problem.pairs()) * problem.experts / problem.all_experts;
  // Until most rows of its tiles are used, smaller tiles read the weights faster.
  const bool is_full = rows >= LikelyExperts(problem) * kGatheringTileRows / 2;
  return {{kSortedCost + (is_full ? -0.5f : 0.5f)}};
}

}  // namespace warpkiln::moe
