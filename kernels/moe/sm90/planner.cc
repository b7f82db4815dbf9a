// When the Hopper variants serve a layer, and how they rank beside the sorted one.
#include <cmath>

#include "kernels/moe/sm90/stream_shape.h"
#include "kernels/moe/sm90/variants.h"

namespace warpkiln::moe {
namespace {

constexpr int kFewestTokens = 4, kFewTokens = 16;

// The experts that have a token, if routing is uniform.
double LikelyExperts(const Problem& problem) {
  const double missed = std::max(0.0, 1 - double(problem.topk) / problem.all_experts);
  return problem.experts * (1 - std::pow(missed, problem.tokens));
}

// Those of an expert, on average.
double ExpertPairs(const Problem& problem) { return double(problem.pairs()) / problem.all_experts; }

// The block that ends last may have to add all the items of its tiles. With more than a few tokens,
// a kernel of its own does that sooner.
void AddSchedules(const Problem& problem, const DeviceFacts& device, const StreamShape& tile,
                  float cost, std::vector<Schedule>& schedules) {
  if (StreamLists(problem, tile).end > device.SharedBudget(1)) return;
  if (tile.can_sum() && problem.tokens <= kFewestTokens && problem.topk <= kMaxSummedPairs) {
    schedules.push_back({cost, tile.columns, tile.rows, true});
  }
  schedules.push_back({cost + 0.1f, tile.columns, tile.rows});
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
  static_assert(kMaxStreamPairs == 4096 && kMaxStreamExperts == 1152);
  if (problem.pairs() > kMaxStreamPairs) return "topk_ids must have at most 4096 elements";
  if (problem.experts > kMaxStreamExperts) return "it takes at most 1152 experts";
  if (problem.batch_invariant) return "a larger batch would be summed in another order";
  if (problem.hidden % 16 || problem.inner % 16) return "hidden and inner must be multiples of 16";
  if (int64_t{problem.pairs()} * std::max(problem.up_rows(), problem.hidden) > INT32_MAX)
    return "the experts are too large";
  return nullptr;
}

}  // namespace

const char* Fp8StreamRefusal(const Problem& problem, const DeviceFacts& device) {
  if (!problem.format.is_fp8()) return "the weights must be FP8";
  return StreamRefusal(problem, device);
}

std::vector<Schedule> Fp8StreamSchedules(const Problem& problem, const DeviceFacts& device) {
  constexpr int kMostQuantisedTokens = 64;  // Beyond that, busy experts make it the slower.
  const double pairs = ExpertPairs(problem);
  const bool is_few = problem.tokens <= kFewTokens ||
                      (problem.tokens <= kMostQuantisedTokens && pairs <= kFewFp8Columns / 1.5);
  std::vector<Schedule> schedules;
  AddSchedules(problem, device, Fp8StreamShape(kFewFp8Columns), is_few ? 0 : kSortedCost + 2,
               schedules);
  AddSchedules(problem, device, Fp8StreamShape(kManyFp8Columns),
               kSortedCost + (pairs <= kManyFp8Columns / 1.25 ? -1 : 1), schedules);
  return schedules;
}

const char* MxStreamRefusal(const Problem& problem, const DeviceFacts& device) {
  if (!problem.format.is_mx()) return "the weights must be MX or NVFP4";
  if (const char* reason = StreamRefusal(problem, device)) return reason;
  if ((problem.hidden | problem.inner) % kMxBlockSize) {
    return "hidden and inner must be multiples of 32";
  }
  if (!problem.scales_run_along_k) {
    return "the weights must have scales, with contiguous rows, at even addresses for NVFP4";
  }
  return nullptr;
}

std::vector<Schedule> MxStreamSchedules(const Problem& problem, const DeviceFacts& device) {
  const MxFormat format = problem.format.mx();
  const auto [shortest, usual, widest] = kMxTiles;
  // An expert with more pairs than a run holds is decoded again for each further run.
  const auto holds = [&](const StreamShape& tile, double share) {
    return ExpertPairs(problem) <= share * PairsOfRun(problem, tile.columns);
  };
  const int steps = CeilDiv(std::min(problem.hidden, problem.inner), StepValues(format));
  const bool fills_parts = steps >= 2 * shortest.depth;
  const float costs[] = {problem.tokens <= kFewestTokens && fills_parts ? 0 : kSortedCost + 2,
                         holds(usual, 0.65) ? 0.5f : kSortedCost + 2,
                         problem.tokens <= kFewTokens || holds(widest, 0.85) ? 1 : kSortedCost + 1};
  std::vector<Schedule> schedules;
  for (size_t tile = 0; tile < std::size(kMxTiles); ++tile) {
    AddSchedules(problem, device, MxStreamShape(tile, format), costs[tile], schedules);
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
