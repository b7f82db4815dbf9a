// The schedules of the wgmma kernel, and a model of their time. Its constants were fitted to an
// H100.
#include <cmath>

#include "kernels/mx_gemm/sm90/cost.h"
#include "kernels/mx_gemm/sm90/shape.h"

namespace warpkiln::mx_gemm {
namespace {

constexpr int kMaxStages = 16;

// `room` blocks fit on an SM.
float CostUs(Shape shape, const Problem& problem, const DeviceFacts& device, const Schedule& s,
             int room) {
  const Occupancy occupancy(problem, shape.tokens);
  const float tiles = std::ceil(occupancy.row_tiles) * CeilDiv(problem.n, s.weight_rows);
  const int sms = std::max(1, UsableSms(s.splits, device) / s.splits) * s.splits;
  const double blocks = tiles * s.splits, per_sm = std::ceil(blocks / sms);
  const double resident = std::min<double>(per_sm, room), waves = per_sm / resident;

  // The busiest SM decides. Where group sizes are unknown, so is its share.
  const double to_mean = per_sm == 1 ? 0 : problem.experts ? 0.719 : 0.0601;
  // Blocks start wherever the previous kernel ends first, so with room to spare they crowd.
  const double load = std::lerp(per_sm, blocks / device.sm_count, to_mean) *
                      (resident > 1 && room > resident ? 1.23 : 1);
  // A step is one wgmma with its decoding. An SM has a rate for them, and so has one warpgroup.
  const int span = shape.span(problem.format), slabs = CeilDiv(s.weight_rows, 64);
  const double steps = CeilDiv(CeilDiv(problem.k, span), s.splits * s.teams) * (span / 16.0);
  const double step_us = std::max(0.0254, 0.0191 + shape.tokens * 2.35e-4);
  const double lone_step_us = 0.0483 + shape.tokens * 2.72e-5;
  const double compute_us =
      steps * (problem.a_is_float16 ? 1.2 : 1) *
      Overlapped({load * s.teams * slabs * step_us, std::ceil(waves) * lone_step_us});

  const int depth = shape.depth(problem.format);
  const double bytes = WeightBytes(problem, occupancy.experts * problem.n);
  const double bytes_in_flight = std::min(blocks, sms * resident) * s.stages * s.weight_rows *
                                 depth / ValuesPerByte(problem.format);
  const double l2_us = tiles * problem.k * std::min(shape.tokens, problem.m) * 1.34e-7;
  const double laps = waves * steps * s.teams * 16 / depth / s.stages;
  const double stages_us = Overlapped({compute_us, 1.3 * DramUs(bytes, device),
                                       0.735 * bytes / bytes_in_flight, l2_us}) +
                           0.0289 * laps;

  double tile_us = 1.83 + shape.tokens * (0.00429 + 0.00158 * slabs) + (s.teams > 1 ? 0.158 : 0);
  if (s.splits > 1) tile_us += 0.574 + 0.00683 * shape.tokens * slabs * (s.splits - 1) / s.splits;
  // With room to spare, the next kernel starts beside this one. Groups are listed first.
  const double launch_us = (room > resident ? 0.642 : 0.785) + (problem.experts ? 1.58 : 0);
  return launch_us + stages_us + std::ceil(waves) * tile_us;
}

// Tile widths: those that give each SM one or two blocks, and whole warpgroups.
std::vector<int> Widths(Shape shape, const Problem& problem, const DeviceFacts& device,
                        int splits) {
  const int row_tiles = std::ceil(Occupancy(problem, shape.tokens).row_tiles);
  std::vector<int> widths;
  for (const int resident : {1, 2}) {
    const int strips = std::max(1, device.sm_count * resident / splits / row_tiles);
    const int fitted = RoundUp(CeilDiv(problem.n, strips), 8);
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
  if (!persistent && tiles * s.splits > kMaxExtent) return;
  const int warpgroups = s.teams * CeilDiv(s.weight_rows, 64);
  const int most_room = shape.trades_registers()
                            ? shape.blocks_per_sm
                            : std::min(4, shape.blocks_per_sm * shape.warpgroups / warpgroups);
  const int span = shape.span(problem.format);
  const int stages_of_a_tile =
      CeilDiv(CeilDiv(problem.k, span), s.splits) * (span / shape.depth(problem.format));

  std::pair<int, int> last;
  for (int room = most_room; room > 0; --room) {
    s.blocks = persistent ? std::min<int64_t>(tiles, device.sm_count * room) : tiles * s.splits;
    s.stages = s.blocks < tiles ? kMaxStages : std::clamp(stages_of_a_tile, 2, kMaxStages);
    while (s.stages > 0 && Layout(shape, problem, s).shared_bytes > device.SharedBudget(room)) {
      --s.stages;
    }
    if (s.stages < std::max(2, s.teams) || last == std::pair(s.blocks, s.stages)) continue;
    last = {s.blocks, s.stages};
    s.cost_us = CostUs(shape, problem, device, s, room);
    schedules.push_back(s);
  }
}

}  // namespace

const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.k == 0) return "K is 0";
  if (!problem.b_suits_tma) return "the rows of b must be contiguous and 16-byte aligned";
  return nullptr;
}

std::vector<Schedule> HopperSchedules(Shape shape, const Problem& problem,
                                      const DeviceFacts& device) {
  const int spans = CeilDiv(problem.k, shape.span(problem.format));
  const int most_teams = shape.streams() ? shape.warpgroups : 1;
  std::vector<Schedule> schedules;
  for (const int splits : {1, 2, 3, 4, 5, 6, 8}) {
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
  return schedules;
}

}  // namespace warpkiln::mx_gemm
