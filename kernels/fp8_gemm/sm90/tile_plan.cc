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
  const int splits = schedule.splits, sms = UsableSms(device, splits);
  const bool half_sm = shape.shared_bytes(schedule.stages, splits) <= device.SharedBudget(2);
  const double row_tiles = LikelyRowTiles(shape, problem, schedule.pair_m);
  const double tiles =
      row_tiles * RoundUp(CeilDiv(problem.n, shape.cols), schedule.pair_n) * splits;
  const int k_blocks = CeilDiv(problem.k_blocks(), splits);
  const double tiles_in_turn = splits > 1 ? CeilDiv(schedule.blocks, sms * (1 + half_sm))
                                          : std::ceil(tiles / schedule.blocks);
  const double stages_in_turn = tiles_in_turn * k_blocks, whole_waves = std::ceil(tiles / sms);
  // Idle SMs in the last wave leave power, and so a higher clock, to the others.
  const double waves = 0.658 * whole_waves + 0.342 * tiles / sms;
  const double area = shape.rows * shape.cols / (128.0 * 128);
  const int a_rows = std::min(shape.rows, problem.max_group_rows);
  const double stage_size = (a_rows + shape.cols) / 128.0;

  // Some of a group's further tiles miss its weights in L2.
  const double experts = UsedExperts(problem);
  const double passes = problem.experts ? experts + 0.114 * (row_tiles - experts) : 1;
  const float memory =
      DramUs(passes * problem.n * problem.k + problem.m * (problem.k + 0.104 * problem.n), device);
  const float tensor_cores =
      waves * k_blocks *
      (0.336 * area + 0.02 * shape.rows / 128 + (shape.parts() > 1 ? 0.0589 : 0));
  const float one_warp = stages_in_turn * (shape.rows == 64 && !shape.overlaps() ? 0.177 : 0.0761);
  const float l2 =
      tiles * k_blocks * (a_rows / schedule.pair_n + shape.cols / schedule.pair_m) * 1.27e-5;
  const float into_one_sm = whole_waves * k_blocks * stage_size * 0.151;
  const float latency = stages_in_turn / schedule.stages * 0.975;

  const bool next_kernel_fits = half_sm && schedule.blocks <= device.sm_count;
  const float start = 1.37 + (next_kernel_fits ? 0 : 0.269) +
                      (schedule.pair_m * schedule.pair_n > 1 ? 0.489 : 0) +
                      (problem.a_is_16bit ? kQuantizePassUs : 0);
  const float each_tile = 0.0906 + area * 1.07 + k_blocks % shape.scale_batch() * 0.0252;
  const float split =
      splits == 1 ? 0 : 0.268 + 0.0751 * splits + 3.02 * area * (splits - 1) / splits;
  return SoftMax({memory, tensor_cores, one_warp, l2, into_one_sm, latency}) + start +
         tiles_in_turn * each_tile + split;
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
  const int column_tiles = CeilDiv(problem.n, shape.cols);
  std::vector<Schedule> schedules;
  // Completes a schedule for a block that has 1 / share of an SM's shared memory.
  const auto add = [&](Schedule schedule, int share) {
    schedule.tile_rows = shape.rows;
    schedule.weight_rows = shape.cols;
    schedule.streams_b = problem.m / UsedExperts(problem) <= (problem.experts ? 32 : 512);
    while (shape.shared_bytes(schedule.stages, schedule.splits) > device.SharedBudget(share)) {
      if (--schedule.stages < 2) return;
    }
    schedule.cost_us = CostUs(shape, problem, device, schedule);
    if (std::ranges::find(schedules, schedule) == schedules.end()) schedules.push_back(schedule);
  };

  for (const auto& [pair_m, pair_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
    // Groups' tiles differ in height, so a pair would drift from those that share its weights.
    if ((pair_m > 1 && row_tiles == 1) || (pair_m * pair_n > 1 && problem.experts)) continue;
    const int64_t tiles = int64_t{RoundUp(row_tiles, pair_m)} * RoundUp(column_tiles, pair_n);
    // Half an SM leaves room for a second block: this kernel's, or the next one's as it starts.
    for (const auto& [share, resident] : {std::pair{1, 1}, {2, 1}, {2, 2}}) {
      if (share > shape.blocks_per_sm() || (resident > 1 && tiles <= device.sm_count)) continue;
      // Two narrow tiles on an SM lose to one large tile once there are rows to fill it.
      if (resident > 1 && !problem.experts && row_tiles > 4) continue;
      const int blocks = std::min<int64_t>(tiles, device.sm_count * resident / 2 * 2);
      add({.blocks = blocks, .stages = kMaxStages, .pair_m = pair_m, .pair_n = pair_n}, share);
    }
  }
  if (!shape.can_split() || problem.batch_invariant) return schedules;
  for (const int splits : {2, 3, 4, kMaxSplits}) {
    const int64_t blocks = int64_t{row_tiles} * column_tiles * splits;
    const int stages = std::min(kMaxStages, CeilDiv(problem.k_blocks(), splits));
    for (int share = 1; share <= shape.blocks_per_sm(); ++share) {
      if (problem.k_blocks() < 2 * splits || blocks > share * device.sm_count) continue;
      add({.blocks = int(blocks), .stages = stages, .splits = splits}, share);
    }
  }
  return schedules;
}

}  // namespace warpkiln::fp8_gemm
