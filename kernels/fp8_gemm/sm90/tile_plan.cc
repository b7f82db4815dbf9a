// The schedules of a tile kernel, and what each would cost.
#include "kernels/fp8_gemm/sm90/hopper.h"
#include "kernels/fp8_gemm/sm90/tile_shape.h"

namespace warpkiln::fp8_gemm {
namespace {

// Group sizes are unknown here, so routing is taken to be even, with half a tile wasted a group.
int UsedExperts(const Problem& problem) { return std::clamp(problem.experts, 1, problem.m); }

double LikelyRowTiles(TileShape shape, const Problem& problem, int pair_m) {
  if (!problem.experts) return RoundUp(CeilDiv(problem.m, shape.rows), pair_m);
  const double rows = double(problem.m) / UsedExperts(problem);
  return UsedExperts(problem) * std::max(1.0, rows / shape.rows + 0.5);
}

// While the stages run. A block takes `stages_in_turn` of them, one after another.
double StagesUs(TileShape shape, const Problem& problem, const DeviceFacts& device,
                const Schedule& schedule, double row_tiles, double stages_in_turn) {
  const double tiles = row_tiles * CeilDiv(problem.n, shape.cols) * schedule.splits;
  const int k_blocks = CeilDiv(problem.k_blocks(), schedule.splits);
  const double width = shape.cols / 128.0, experts = UsedExperts(problem);

  // Some of a group's further tiles miss its weights in L2.
  const double passes = problem.experts ? experts + 0.0941 * (row_tiles - experts) : 1;
  const double bytes =
      passes * problem.n * problem.k + problem.m * (0.203 * problem.k + 0.0793 * problem.n);

  // Idle SMs in the last wave leave power, and so a higher clock, to the others.
  const double waves = std::lerp(std::ceil(tiles / UsableSms(schedule.splits, device)),
                                 tiles / device.sm_count, 0.149);
  // A warpgroup with no rows skips its products.
  const bool both = shape.rows == 128 && problem.m > (problem.experts ? 32 * experts : 64);
  const double busy = problem.experts ? 1 : CeilDiv(problem.m, 64) / (2 * row_tiles);
  const double tensor_cores =
      waves * k_blocks * (both ? 2 - 1.03 * (1 - busy) : 1) * (0.0437 + 0.0837 * width);
  const double one_warp = stages_in_turn * (0.151 * width + (shape.overlaps() ? 0 : 0.0319));

  // L2 serves neighbouring SMs at once. They take few row tiles, or if in order, few column tiles.
  const double a_rows = problem.experts ? std::min(shape.rows, problem.max_group_rows)
                                        : problem.m / row_tiles * std::min(row_tiles, 4.0);
  const double l2_rows =
      schedule.admits_late ? 0.328 * shape.cols : 0.11 * a_rows + shape.cols / schedule.pair_m;
  const double l2 = tiles * k_blocks * l2_rows * 1.2e-5;
  const double us =
      Overlapped({0.902 * DramUs(bytes, device), tensor_cores, one_warp, l2}, kOverlap) +
      0.476 * stages_in_turn / schedule.stages;

  // It takes every SM to keep DRAM busy.
  const double idle = std::max(0.0, 1 - double(schedule.blocks) / device.sm_count);
  const double weights_us = DramUs(double(problem.n) * problem.k, device) * (1.05 + 0.536 * idle);
  return problem.experts ? us : std::max(us, weights_us);
}

bool TakesHalfSm(TileShape shape, const Schedule& schedule, const DeviceFacts& device) {
  return shape.blocks_per_sm() > 1 &&
         shape.shared_bytes(schedule.stages, schedule.splits) <= device.SharedBudget(2);
}

float CostUs(TileShape shape, const Problem& problem, const DeviceFacts& device,
             const Schedule& schedule) {
  const int splits = schedule.splits, k_blocks = CeilDiv(problem.k_blocks(), splits);
  const bool half_sm = TakesHalfSm(shape, schedule, device);
  const bool shares_sm = schedule.blocks > device.sm_count;
  const double row_tiles = LikelyRowTiles(shape, problem, schedule.pair_m);
  const double tiles_in_turn =
      splits > 1 ? CeilDiv(schedule.blocks, UsableSms(splits, device) * (1 + half_sm))
                 : std::ceil(row_tiles * CeilDiv(problem.n, shape.cols) / schedule.blocks);
  const double height = std::min(shape.rows, problem.max_group_rows) / 128.0;
  const double width = shape.cols / 128.0;

  double start = 0.558 + 0.53 * (height + width) + (k_blocks < schedule.stages ? 0.275 : 0);
  if (half_sm) start -= shares_sm ? 0.12 : 0.25;
  if (!schedule.leaves_room) start += 0.369 * height;
  if (schedule.admits_late) start += 0.681;
  if (schedule.pair_m > 1) start += CeilDiv(problem.m, shape.rows) % 2 ? 0.479 : 0.111;
  // With few rows and a short K, a streaming kernel is done before the slower start pays off.
  if (!problem.experts && problem.m <= 16 && problem.k_blocks() <= 24) start += 0.3;
  if (problem.a_is_16bit) start += kQuantizePassUs;

  const double each_tile = 0.288 + (shares_sm ? 0.676 : 0.562) * height * width +
                           0.0279 * (k_blocks % shape.scale_batch());
  double split = 0;
  if (splits > 1) {
    split = 0.455 + 0.0575 * splits + 1.59 * shape.rows / 128 * width * (splits - 1) / splits;
    if (shares_sm && splits > 2) split += 0.524;
  }
  return start + StagesUs(shape, problem, device, schedule, row_tiles, tiles_in_turn * k_blocks) +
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
    // Where the output is the larger, it would push the weights out before all row tiles had them.
    const int few_rows = problem.experts ? 32 : std::clamp(problem.k / 2, 128, 512);
    schedule.streams_b = problem.m / UsedExperts(problem) <= few_rows;
    while (shape.shared_bytes(schedule.stages, schedule.splits) > device.SharedBudget(share)) {
      if (--schedule.stages < 2) return;
    }
    schedule.leaves_room =
        2 * schedule.blocks <= device.sm_count * (1 + TakesHalfSm(shape, schedule, device));
    // Blocks that are launched on an idle GPU fill one group of SMs after another, so those that
    // share weights are neighbours, and L2 serves them at once. A pair does not depend on that.
    schedule.admits_late = shape.rows == 128 && row_tiles > 1 && !problem.experts &&
                           schedule.pair_m * schedule.splits == 1 && !schedule.leaves_room;
    schedule.cost_us = CostUs(shape, problem, device, schedule);
    if (std::ranges::find(schedules, schedule) == schedules.end()) schedules.push_back(schedule);
  };

  for (const int pair_m : {1, 2}) {
    // Groups' tiles differ in height, so a pair would drift from those that share its weights.
    if (pair_m > 1 && (row_tiles == 1 || problem.experts)) continue;
    const int64_t tiles = int64_t{RoundUp(row_tiles, pair_m)} * column_tiles;
    // Half an SM leaves room for a second block: this kernel's, or the next one's as it starts.
    for (const auto& [share, resident] : {std::pair{1, 1}, {2, 1}, {2, 2}}) {
      if (share > shape.blocks_per_sm() || (resident > 1 && tiles <= device.sm_count)) continue;
      // Two narrow tiles on an SM lose to one large tile once there are rows to fill it.
      if (resident > 1 && !problem.experts && row_tiles > 4) continue;
      const int blocks = std::min<int64_t>(tiles, device.sm_count * resident / 2 * 2);
      add({.blocks = blocks, .stages = kMaxTileStages, .pair_m = pair_m}, share);
    }
  }
  if (!shape.can_split() || problem.batch_invariant) return schedules;
  for (const int splits : {2, 3, 4, kMaxSplits}) {
    const int64_t blocks = int64_t{row_tiles} * column_tiles * splits;
    const int stages = std::min(kMaxTileStages, CeilDiv(problem.k_blocks(), splits));
    for (int share = 1; share <= shape.blocks_per_sm(); ++share) {
      if (problem.k_blocks() < 2 * splits || blocks > share * device.sm_count) continue;
      add({.blocks = int(blocks), .stages = stages, .splits = splits}, share);
    }
  }
  return schedules;
}

}  // namespace warpkiln::fp8_gemm
