// The schedules of a tile kernel, and what each would cost. A stage has as many bytes, and takes
// the tensor cores as long, in FP8 as in 16 bits, so both share this model with their own
// constants.
#include "kernels/common/fail.h"
#include "kernels/matmul/sm90/hopper.h"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul {
namespace {

double RowBytes(const Problem& problem) {
  return double(problem.k) * SizeOf(problem.b_format.codes);
}
int Stages(const Problem& problem) { return std::ceil(RowBytes(problem) / kRowBytes); }

// Group sizes are unknown here, so routing is taken to be even, with half a tile wasted a group.
int UsedExperts(const Problem& problem) { return std::clamp(problem.experts, 1, problem.m); }

double LikelyRowTiles(TileShape shape, const Problem& problem, int pair_m) {
  if (!problem.experts) return RoundUp(CeilDiv(problem.m, shape.rows), pair_m);
  const double rows = double(problem.m) / UsedExperts(problem);
  return UsedExperts(problem) * std::max(1.0, rows / shape.rows + 0.5);
}

bool LeavesRoom(const Schedule& schedule, const DeviceFacts& device) {
  return 2 * schedule.blocks <= device.sm_count * schedule.room;
}

// While the stages run. A block takes `stages_in_turn` of them, one after another.
double StagesUs(TileShape shape, const Problem& problem, const DeviceFacts& device,
                const Schedule& schedule, const TileFit& fit, double stages_in_turn) {
  const double row_tiles = LikelyRowTiles(shape, problem, schedule.pair_m);
  const double tiles = row_tiles * problem.batch * CeilDiv(problem.n, shape.cols) * schedule.splits;
  const int stages = CeilDiv(Stages(problem), schedule.splits);
  // Weights along N come in whole boxes, and then a narrower tile is no quicker.
  const int b_rows = WeightRows(shape.cols, problem.b_is_kn);
  const double width = std::lerp(shape.cols, b_rows, fit.padded_width) / 128;
  const double experts = UsedExperts(problem);

  // Some of a group's further tiles miss its weights in L2.
  const double passes = problem.experts ? experts + fit.reread * (row_tiles - experts) : 1;
  const double weight_bytes = problem.batch * passes * problem.n * RowBytes(problem);
  const double other_bytes = double(problem.batch) * problem.m *
                             (fit.a_bytes * RowBytes(problem) + fit.out_bytes * problem.n);

  // Idle SMs in the last wave leave power, and so a higher clock, to the others.
  const double waves = std::lerp(std::ceil(tiles / UsableSms(schedule.splits, device)),
                                 tiles / device.sm_count, fit.idle_power);
  // A warpgroup with no rows has less to do.
  const bool both = shape.rows == 128 && problem.m > (problem.experts ? 32 * experts : 64);
  const double busy = problem.experts ? 1 : CeilDiv(problem.m, 64) / (2 * row_tiles);
  const double tensor_cores = waves * stages * (both ? 2 - fit.skipped * (1 - busy) : 1) *
                              (fit.product + fit.product_width * width) *
                              (shape.overlaps ? 1 : fit.unoverlapped_product);
  const double one_warp =
      stages_in_turn * (fit.warp + fit.warp_width * width + (shape.overlaps ? 0 : fit.warp_wait));

  // L2 serves neighbouring SMs at once. They take few row tiles, or if in order, few column tiles.
  // Boxes along N that do not start at a multiple of their width straddle its lines.
  const double a_rows = problem.experts ? std::min(shape.rows, problem.max_group_rows)
                                        : problem.m / row_tiles * std::min(row_tiles, 4.0);
  const double b_lines = b_rows * (b_rows > shape.cols ? fit.straddle : 1);
  const double l2_rows =
      schedule.admits_late ? fit.l2_late * b_lines + fit.l2_late_a * a_rows
                           : fit.l2_a * a_rows + b_lines / (schedule.pair_m > 1 ? fit.l2_pair : 1);
  const double l2 = tiles * stages * l2_rows * fit.l2;
  const double into_one_sm = std::ceil(tiles / UsableSms(schedule.splits, device)) * stages *
                             (std::min(shape.rows, problem.max_group_rows) + b_rows) * fit.sm_fill;
  // Traffic from L2 also takes power, and so lowers the clock.
  const double us = Overlapped({fit.dram * DramUs(weight_bytes + other_bytes, device), tensor_cores,
                                one_warp, l2, into_one_sm},
                               fit.overlap) +
                    fit.lap * stages_in_turn / schedule.stages + fit.l2_power * l2;

  // It takes every SM to keep DRAM busy, and SMs with one block end before those with two.
  const double share = double(schedule.blocks) / device.sm_count;
  const double idle = share <= 1 ? fit.floor_idle * (1 - share) : fit.floor_uneven * (2 - share);
  const double weights_us =
      DramUs(weight_bytes, device) * (fit.floor + idle + (problem.b_is_kn ? fit.floor_kn : 0));
  return problem.experts ? us : Overlapped({us, weights_us}, fit.floor_overlap);
}

double CostUs(TileShape shape, const Problem& problem, const DeviceFacts& device,
              const Schedule& schedule, const Fitted& fitted) {
  // Only a main loop that leaves its sums in the tensor cores has registers to hold a result.
  const TileFit& fit = shape.holds_result ? fitted.half_tile : fitted.fp8_tile;
  const int splits = schedule.splits, stages = CeilDiv(Stages(problem), splits);
  const bool shares_sm = schedule.blocks > device.sm_count;
  const double tiles = LikelyRowTiles(shape, problem, schedule.pair_m) * problem.batch *
                       CeilDiv(problem.n, shape.cols);
  const double tiles_in_turn =
      splits > 1 ? CeilDiv(schedule.blocks, UsableSms(splits, device) * schedule.room)
                 : std::ceil(tiles / schedule.blocks);
  const double height = std::min(shape.rows, problem.max_group_rows) / 128.0;
  const double width = shape.cols / 128.0;

  double start = fit.start + fit.start_height * height + fit.start_width * width;
  if (stages < schedule.stages) start += fit.short_k;
  start += schedule.room == 1 ? fit.whole_sm : shares_sm ? fit.shared_sm : 0;
  if (!LeavesRoom(schedule, device)) start += fit.no_room + fit.no_room_height * height;
  if (schedule.admits_late) start += fit.late;
  if (schedule.pair_m > 1) start += CeilDiv(problem.m, shape.rows) % 2 ? fit.odd_pair : fit.pair;
  if (problem.a_format != problem.b_format) start += fit.quantiser;

  const double each_tile = fit.tile + (shares_sm ? fit.shared_area : fit.area) * height * width +
                           fit.remainder * (stages % shape.unrolled);
  double split = 0;
  if (splits > 1) {
    split = fit.split + fit.split_each * splits +
            fit.split_area * shape.rows / 128 * width * (splits - 1) / splits;
    if (shares_sm && splits > 2) split += fit.split_crowded;
  }
  return start + StagesUs(shape, problem, device, schedule, fit, tiles_in_turn * stages) +
         tiles_in_turn * each_tile + split;
}

std::vector<Schedule> Schedules(TileShape shape, const Problem& problem,
                                const DeviceFacts& device) {
  const int row_tiles = problem.max_row_tiles(shape.rows);
  const int64_t columns = int64_t{problem.batch} * CeilDiv(problem.n, shape.cols);
  std::vector<Schedule> schedules;
  // Completes a schedule for a block that has 1 / share of an SM's shared memory.
  const auto add = [&](Schedule schedule, int share) {
    schedule.tile_rows = shape.rows;
    schedule.weight_rows = shape.cols;
    schedule.gates = shape.gated;
    const auto fits = [&](int blocks) {
      return shape.shared_bytes(problem.b_is_kn, schedule) <= device.SharedBudget(blocks);
    };
    while (!fits(share)) {
      if (--schedule.stages < 2) return;
    }
    schedule.room = shape.blocks_per_sm() > 1 && fits(2) ? 2 : 1;
    schedule.prefetch_bytes = PrefetchBytes(problem, LeavesRoom(schedule, device), 10'000'000);
    schedules.push_back(schedule);
    // Blocks that are launched on an idle GPU fill one group of SMs after another, so those that
    // share weights are neighbours, and L2 serves them at once. A pair does not depend on that.
    schedule.admits_late = row_tiles > 1 && !problem.experts && schedule.room == 1 &&
                           schedule.pair_m * schedule.splits == 1 && !LeavesRoom(schedule, device);
    if (schedule.admits_late) schedules.push_back(schedule);
  };

  for (const int pair_m : {1, 2}) {
    // Groups' tiles differ in height, so a pair would drift from those that share its weights.
    if (pair_m > 1 && (row_tiles == 1 || problem.experts)) continue;
    const int64_t tiles = RoundUp(row_tiles, pair_m) * columns;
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
    const int64_t blocks = row_tiles * columns * splits;
    const int stages = std::min(kMaxTileStages, CeilDiv(Stages(problem), splits));
    for (int share = 1; share <= shape.blocks_per_sm(); ++share) {
      if (Stages(problem) < 2 * splits || blocks > share * device.sm_count) continue;
      add({.blocks = int(blocks), .stages = stages, .splits = splits}, share);
    }
  }
  return schedules;
}

}  // namespace

bool StreamsWeights(const Problem& problem) {
  // Where the output is the larger, it would push the weights out before all row tiles had them.
  const int few_rows = problem.experts ? 32 : std::clamp(RowBytes(problem) / 2, 128.0, 512.0);
  return std::min(problem.m / UsedExperts(problem), problem.max_group_rows) <= few_rows;
}

Variant TileVariant(TileShape shape, const char* suffix, LaunchFunction launch) {
  return FittedVariant(
      Concat("sm90_tile_", shape.rows, "x", shape.cols, shape.gated ? "_gated" : "", suffix),
      [shape](const Problem& problem, const DeviceFacts& device) {
        if (shape.gated && !CanPair(problem)) {
          return "it needs a gated activation, and an N that is a multiple of 16 with rows along K";
        }
        return HopperRefusal(problem, device);
      },
      std::bind_front(Schedules, shape), std::bind_front(CostUs, shape), launch);
}

}  // namespace warpkiln::matmul
