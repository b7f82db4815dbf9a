// The schedules of the wgmma kernel, and what each would cost.
#include "kernels/common/fail.h"
#include "kernels/mx_gemm/sm90/cost.h"
#include "kernels/mx_gemm/sm90/shape.h"

namespace warpkiln::matmul::mx {
namespace {

constexpr int kMaxStages = 16;

double CostUs(Shape shape, const Problem& problem, const DeviceFacts& device, const Schedule& s,
              const Fitted& fitted) {
  const auto& fit = fitted.mx_wgmma;
  const MxFormat format = problem.b_format.mx();
  const Occupancy occupancy(problem, shape.tokens);
  const double tiles = std::ceil(occupancy.row_tiles) * CeilDiv(problem.n, s.weight_rows);
  const int sms = std::max(1, UsableSms(s.splits, device) / s.splits) * s.splits;
  const double blocks = tiles * s.splits * s.parts, per_sm = std::ceil(blocks / sms);
  const double resident = std::min<double>(per_sm, s.room), waves = per_sm / resident;

  // The busiest SM decides. Where group sizes are unknown, so is its share.
  const double to_mean = per_sm == 1 ? 0 : problem.experts ? fit.to_mean_groups : fit.to_mean;
  // Blocks start wherever the previous kernel ends first, so with room to spare they crowd.
  const double load = std::lerp(per_sm, blocks / device.sm_count, to_mean) *
                      (resident > 1 && s.room > resident ? fit.crowding : 1);
  // A step is one wgmma with its decoding. An SM has a rate for them, and so has one warpgroup.
  const int span = shape.span(format), slabs = CeilDiv(s.weight_rows, 64);
  const double steps =
      CeilDiv(CeilDiv(problem.k, span), s.splits * s.parts * s.teams) * (span / 16.0);
  const double step_us =
      Overlapped({fit.decode, fit.step + shape.tokens * fit.step_tokens}, fit.step_overlap);
  const double lone_step_us = fit.lone_step + shape.tokens * fit.lone_step_tokens;
  const double compute_us =
      steps * (problem.planes() > 1 ? 1.2 : 1) *
      Overlapped({load * s.teams * slabs * step_us, std::ceil(waves) * lone_step_us}, fit.overlap);

  const int depth = shape.depth(format);
  const double bytes = WeightBytes(problem, occupancy.experts * problem.n);
  const double bytes_in_flight =
      std::min(blocks, sms * resident) * s.stages * s.weight_rows * depth / ValuesPerByte(format);
  const double l2_us = tiles * problem.k * std::min(shape.tokens, problem.m) * fit.l2;
  const double laps = waves * steps * s.teams * 16 / depth / s.stages;
  const double stages_us = Overlapped({compute_us, fit.dram * DramUs(bytes, device),
                                       fit.latency * bytes / bytes_in_flight, l2_us},
                                      fit.overlap) +
                           fit.lap * laps;

  double tile_us = fit.tile + shape.tokens * (fit.tile_tokens + fit.tile_area * slabs) +
                   (s.teams > 1 ? fit.teams : 0);
  if (s.splits > 1) {
    tile_us += fit.split + fit.split_each * s.splits +
               fit.split_area * shape.tokens * slabs * (s.splits - 1) / s.splits;
  }
  // With room to spare, the next kernel starts beside this one. Groups are listed first.
  const double launch_us =
      fit.start + (s.room > resident ? 0 : fit.no_room) + (problem.experts ? fit.groups : 0);
  return launch_us + stages_us + std::ceil(waves) * tile_us;
}

// Tile widths: those that give each SM one or two blocks, and whole warpgroups.
std::vector<int> Widths(Shape shape, const Problem& problem, const DeviceFacts& device,
                        int splits) {
  const int row_tiles = std::ceil(Occupancy(problem, shape.tokens).row_tiles);
  std::vector<int> widths;
  for (const int resident : {1, 2}) {
    const int strips = std::max(1, UsableSms(splits, device) * resident / splits / row_tiles);
    const int fitted = RoundUp(CeilDiv(problem.n, strips), CanPair(problem) ? 16 : 8);
    widths.insert(widths.end(), {fitted, RoundUp(fitted, 64)});
  }
  if (splits == 1) widths.insert(widths.end(), {64, 128, 64 * shape.warpgroups});
  std::erase_if(widths, [&](int width) { return width > 64 * shape.warpgroups; });
  std::ranges::sort(widths);
  widths.erase(std::ranges::unique(widths).begin(), widths.end());
  return widths;
}

// Completes `s` with rings of each useful depth: a shallower one leaves room for more blocks.
void AddDepths(Shape shape, const Problem& problem, const DeviceFacts& device, Schedule s,
               std::vector<Schedule>& schedules) {
  const int64_t tiles =
      int64_t{problem.max_row_tiles(shape.tokens)} * CeilDiv(problem.n, s.weight_rows);
  const bool persistent = s.splits == 1 && s.teams == 1;
  s.gates = CanPair(problem) && s.parts == 1;
  if (!persistent && tiles * s.splits > kMaxExtent) return;
  const int warpgroups = s.teams * CeilDiv(s.weight_rows, 64);
  const int most_room = shape.trades_registers()
                            ? shape.blocks_per_sm
                            : std::min(4, shape.blocks_per_sm * shape.warpgroups / warpgroups);
  const int span = shape.span(problem.b_format.mx());
  const int stages_of_a_tile = CeilDiv(CeilDiv(problem.k, span), s.splits * s.parts) *
                               (span / shape.depth(problem.b_format.mx()));

  std::pair<int, int> last;
  for (int room = most_room; room > 0; --room) {
    s.blocks =
        persistent ? std::min<int64_t>(tiles, device.sm_count * room) : tiles * s.splits * s.parts;
    s.stages = s.blocks < tiles ? kMaxStages : std::clamp(stages_of_a_tile, 2, kMaxStages);
    while (s.stages > 0 && Layout(shape, problem, s).shared_bytes > device.SharedBudget(room)) {
      --s.stages;
    }
    if (s.stages < std::max(2, s.teams) || last == std::pair(s.blocks, s.stages)) continue;
    last = {s.blocks, s.stages};
    s.room = room;
    schedules.push_back(s);
  }
}

std::vector<Schedule> Schedules(Shape shape, const Problem& problem, const DeviceFacts& device) {
  const int spans = CeilDiv(problem.k, shape.span(problem.b_format.mx()));
  const int most_teams = shape.streams() && !problem.batch_invariant ? shape.warpgroups : 1;
  std::vector<Schedule> schedules;
  for (const int splits : {1, 2, 3, 4, 5, 6, kMaxSplits}) {
    if (splits > 1 && problem.batch_invariant) break;
    for (const int width : Widths(shape, problem, device, splits)) {
      // Every team of every block needs a span.
      for (int teams = 1; teams <= most_teams && teams * splits <= spans; teams *= 2) {
        if (teams * CeilDiv(width, 64) > shape.warpgroups) break;
        AddDepths(
            shape, problem, device,
            {.tile_rows = shape.tokens, .weight_rows = width, .splits = splits, .teams = teams},
            schedules);
      }
    }
  }
  const int width = std::min(RoundUp(problem.n, 8), 128);
  const int64_t tiles = int64_t{problem.max_row_tiles(shape.tokens)} * CeilDiv(problem.n, width);
  if (const int parts = PartsOfLongK(problem, tiles, spans, device)) {
    const Schedule s{.tile_rows = shape.tokens,
                     .weight_rows = width,
                     .splits = 2,
                     .parts = parts,
                     .teams = std::max(1, most_teams / CeilDiv(width, 64))};
    AddDepths(shape, problem, device, s, schedules);
  }
  return schedules;
}

}  // namespace

Variant HopperVariant(Shape shape, LaunchFunction launch) {
  return FittedVariant(Concat("sm90_", shape.tokens, "x", 64 * shape.warpgroups), HopperRefusal,
                       std::bind_front(Schedules, shape), std::bind_front(CostUs, shape), launch);
}

}  // namespace warpkiln::matmul::mx
