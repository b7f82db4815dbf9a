// The schedules of a product on tensor memory. Their costs follow from data sheets: none has been
// fitted to a measurement.
#pragma once

#include <vector>

#include "kernels/matmul/sm100/layout.h"
#include "kernels/runtime/device_facts.h"

namespace warpkiln::sm100 {

struct Sizes {
  int m, n, k, experts, max_group_rows;

  template <class Problem>
  static Sizes Of(const Problem& problem) {
    return {problem.m, problem.n, problem.k, problem.experts, problem.max_group_rows};
  }
};

struct Tiling {
  Layout layout;
  int blocks;
  float cost_us;
};

// Why no kernel on tensor memory can serve, or null.
const char* Refusal(SpanShape shape, Sizes sizes, bool b_suits_tma, const DeviceFacts& device);

// The time of a product in which the busiest SM works for `cycles`.
float CostUs(SpanShape shape, Sizes sizes, const DeviceFacts& device, double cycles);

// The cycles in which an SM takes in that many bytes from L2.
constexpr float LoadCycles(int bytes) { return bytes / 64.f; }

std::vector<Tiling> Tilings(SpanShape shape, Sizes sizes, bool may_split,
                            const DeviceFacts& device);

// The tilings as an op's schedules. Their other fields are those of `schedule`.
template <class Schedule>
std::vector<Schedule> AsSchedules(const std::vector<Tiling>& tilings, Schedule schedule) {
  std::vector<Schedule> schedules;
  for (const auto& [layout, blocks, cost_us] : tilings) {
    schedule.cost_us = cost_us;
    schedule.tile_rows = layout.tokens;
    schedule.weight_rows = kWeightRows;
    schedule.splits = layout.splits;
    schedule.stages = layout.stages;
    schedule.blocks = blocks;
    schedules.push_back(schedule);
  }
  return schedules;
}

}  // namespace warpkiln::sm100
