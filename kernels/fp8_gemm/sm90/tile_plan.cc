// The schedules of a tile kernel, and what each would cost.
#include "kernels/fp8_gemm/sm90/hopper.h"
#include "kernels/fp8_gemm/sm90/tile_shape.h"

namespace warpkiln::fp8_gemm {
namespace {

constexpr int kMaxStages = 16;

// Group sizes are unknown here, so routing is taken to be even, with half a tile wasted a group.
int UsedExperts(const Problem& problem) { return std::clamp(problem.experts, 1, problem.m); }

double LikelyRowTiles(TileShape shape, const Problem& problem, int pair_m) {
  if (!problem.experts) return RoundUp(CeilDiv(problem.m, shape.rows), pair_m);
  const double rows = double(problem.m) / UsedExperts(problem);
  return UsedExperts(problem) * std::max(1.0, rows / shape.rows + 0.5);
}

float CostUs(TileShape shape, const Problem& problem, const DeviceFacts& device,
             const Schedule& schedule) {
  const double tiles = LikelyRowTiles(shape, problem, schedule.pair_m) *
                       RoundUp(CeilDiv(problem.n, shape.cols), schedule.pair_n);
  const double area = shape.rows * shape.cols / (128.0 * 128), k_blocks = problem.k_blocks();
  const double tiles_per_block = std::ceil(tiles / schedule.blocks);
  const double stages_per_block = tiles_per_block * k_blocks;
  // Idle SMs in the last wave leave power, and so a higher clock, to the others.
  const double waves = 0.75 * std::ceil(tiles / device.sm_count) + 0.25 * tiles / device.sm_count;

  const double weights = double(UsedExperts(problem)) * problem.n * problem.k;
  const float memory = DramUs(weights + problem.m * (problem.k + 1.6 * problem.n), device);
  const float tensor_cores =
      waves * k_blocks * (0.349 * area + 0.09 * shape.rows / 128 * (shape.parts() > 1 ? 1.74 : 1));
  const float one_warp = stages_per_block * (0.091 + 0.1 * shape.cols / 128 +
                                             (shape.rows == 64 && !shape.overlaps() ? 0.063 : 0));
  const int rows_from_l2 =
      std::min(shape.rows, problem.max_group_rows) / schedule.pair_n + shape.cols / schedule.pair_m;
  const float l2 = tiles * k_blocks * rows_from_l2 * 0.887e-5;
  const float latency = stages_per_block / schedule.stages * 0.91;

  const bool next_kernel_fits = schedule.blocks <= device.sm_count &&
                                shape.shared_bytes(schedule.stages) <= device.SharedBudget(2);
  const float fixed =
      1.97 + (next_kernel_fits ? 0 : 0.35) + (schedule.pair_m * schedule.pair_n > 1 ? 0.2 : 0);
  const float epilogues = tiles_per_block * area * 0.67;
  return SoftMax({memory, tensor_cores, one_warp, l2, latency}) + fixed + epilogues +
         (problem.a_is_16bit ? kQuantizePassUs : 0);
}

}  // namespace

const char* TileRefusal(TileShape shape, const Problem& problem, const DeviceFacts& device) {
  if (problem.b_has_row_scales != shape.row_scales) {
    return shape.row_scales ? "b_scale must have a row for each row of b"
                            : "b_scale must have 128 x 128 blocks";
  }
  return HopperRefusal(problem, device);
}

std::vector<Schedule> TileSchedules(TileShape shape, const Problem& problem,
                                    const DeviceFacts& device) {
  const int row_tiles =
      MaxRowTiles(problem.m, std::max(problem.experts, 1), problem.max_group_rows, shape.rows);
  std::vector<Schedule> schedules;
  for (const auto& [pair_m, pair_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
    if (pair_m > 1 && (row_tiles == 1 || problem.experts)) continue;
    const int64_t tiles =
        int64_t{RoundUp(row_tiles, pair_m)} * RoundUp(CeilDiv(problem.n, shape.cols), pair_n);
    // Half an SM leaves room for a second block: this kernel's, or the next one's as it starts.
    for (const auto& [share, resident] : {std::pair{1, 1}, {2, 1}, {2, 2}}) {
      if (share > shape.blocks_per_sm() || (resident > 1 && tiles <= device.sm_count)) continue;
      // Two narrow tiles on an SM lose to one large tile once there are rows to fill it.
      if (resident > 1 && !problem.experts && row_tiles > 4) continue;
      Schedule schedule{
          .blocks = int(std::min<int64_t>(tiles, device.sm_count * resident / 2 * 2)),
          .stages = kMaxStages,
          .tile_rows = shape.rows,
          .weight_rows = shape.cols,
          .pair_m = pair_m,
          .pair_n = pair_n,
          .streams_b = problem.m / UsedExperts(problem) <= (problem.experts ? 32 : 512),
      };
      while (shape.shared_bytes(schedule.stages) > device.SharedBudget(share)) --schedule.stages;
      schedule.cost_us = CostUs(shape, problem, device, schedule);
      schedules.push_back(schedule);
    }
  }
  return schedules;
}

}  // namespace warpkiln::fp8_gemm
