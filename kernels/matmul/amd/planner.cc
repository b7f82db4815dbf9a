// The schedules of AMD's tiles. The costs are guesses, which only rank them: a compute unit takes
// its blocks one after another, and a step waits mostly for its loads.
#include "kernels/matmul/amd/planner.h"

namespace warpkiln::amd {
namespace {

constexpr int kMaxParts = 32;  // One thread later adds all the parts of a sum.

const char* Refusal(const Problem& problem, const DeviceFacts& device) {
  if (!device.gfx) return "it needs an AMD GPU";
  return problem.can_align_b() ? nullptr
                               : "it needs contiguous rows of b that are aligned to 16 bytes";
}

int MostParts(int tile_rows, int steps, const Problem& problem, const DeviceFacts& device) {
  // With K in one part, both tiles add in the same order and give the same bits.
  if (tile_rows != kSmallTileRows || problem.batch_invariant) return 1;
  // The layers of the sums stand for a batch or for parts, not both. Groups may be shared between
  // two kernels, which would have to agree on the parts.
  if (problem.batch > 1 || problem.experts) return 1;
  // Parts only help to fill the GPU. This also bounds the workspace.
  const int to_fill = 4 * device.sm_count / TilesOf(problem, tile_rows);
  return std::max(std::min({to_fill, steps, kMaxParts}), 1);
}

float CostUs(int tile_rows, int steps, int parts, Problem problem, const DeviceFacts& device) {
  problem.further_groups = 0;  // They are rare, and blocks that find no tile are quick.
  const float step_us = 0.5f + tile_rows / 128.f;
  const int64_t rounds = CeilDiv(TilesOf(problem, tile_rows) * parts, device.sm_count);
  return rounds * step_us * (CeilDiv(steps, parts) + 1);  // One more, to store the sums.
}

}  // namespace

matmul::Variant PipelineVariant(const char* name, int tile_rows, int depth,
                                matmul::LaunchFunction launch, Schedule schedule) {
  const auto list = [=](const Problem& problem, const DeviceFacts& device) {
    const int steps = problem.planes() * CeilDiv(problem.k, depth);
    const int most_parts = MostParts(tile_rows, steps, problem, device);
    std::vector<Schedule> schedules;
    for (int parts = 1; parts <= most_parts; parts += std::max(parts / 3, 1)) {
      Schedule& next = schedules.emplace_back(schedule);
      next.cost_us += CostUs(tile_rows, steps, parts, problem, device);
      next.stages = StagesOf(device.gfx), next.tile_rows = tile_rows, next.parts = parts;
    }
    return schedules;
  };
  return {name, Refusal, list, launch};
}

}  // namespace warpkiln::amd
