// What the Hopper planners share. Their costs are in microseconds, with constants that tools/fit
// takes from an H100's times.
#pragma once

#include "kernels/matmul/product.h"
#include "kernels/matmul/sm90/fitted.h"
#include "kernels/runtime/cost.h"

namespace warpkiln::matmul {

inline constexpr int kMaxSplits = 8;  // A cluster's largest portable size.

inline const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.k == 0) return "K is 0";
  if (!problem.can_align_b()) return "the rows of b must be contiguous and 16-byte aligned";
  return nullptr;
}

// Whether TMA can bring each gate row of b beside its up row.
inline bool CanPair(const Problem& problem) {
  return IsGated(problem.activation) && problem.n % 16 == 0 && !problem.b_is_kn;
}

// A few tiles cannot fill the GPU with one cluster each. If K, of that many stages, is long enough,
// this gives the parts in which to take it with clusters of two, and otherwise 0.
inline int PartsOfLongK(const Problem& problem, int64_t tiles, int stages,
                        const DeviceFacts& device) {
  if (problem.batch_invariant || problem.experts || problem.batch > 1) return 0;
  const int parts = std::min<int64_t>(device.sm_count / (2 * tiles), stages / 8);
  return 2 * parts > kMaxSplits ? parts : 0;
}

// What to ask L2 for before the previous kernel has ended. A kernel that starts only as that one
// ends can ask for all that DRAM delivers in the gap. One that starts beside it competes with its
// loads, and one that DRAM does not limit gains little.
inline int PrefetchBytes(const Problem& problem, bool starts_early, int gap_bytes) {
  return problem.m <= 128 && !starts_early ? gap_bytes : 2'000'000;
}

// For kernels whose blocks each stream a strip of b. K has `steps` steps, `depth` to a stage.
// complete(schedule) sets its room, and returns a block's shared memory.
const char* StripRefusal(int tokens, const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> StripSchedules(const Problem& problem, const DeviceFacts& device,
                                     const Schedule& common, int steps, int depth,
                                     const std::function<int(Schedule&)>& complete);

// A row whose schedules come from list(problem, device), and their costs from `model`.
template <class List>
Variant FittedVariant(std::string name, decltype(Variant::refusal) refusal, List list,
                      decltype(Variant::model) model, LaunchFunction launch) {
  const auto schedules = [list, model](const Problem& problem, const DeviceFacts& device) {
    static constexpr Fitted kFitted;
    std::vector<Schedule> distinct;
    for (const Schedule& schedule : list(problem, device)) {
      if (std::ranges::find(distinct, schedule) == distinct.end()) distinct.push_back(schedule);
    }
    for (Schedule& schedule : distinct)
      schedule.cost_us = model(problem, device, schedule, kFitted);
    return distinct;
  };
  return {
      .name = name, .refusal = refusal, .schedules = schedules, .launch = launch, .model = model};
}

}  // namespace warpkiln::matmul
