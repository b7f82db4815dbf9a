// The schedules of the wgmma kernel, and a model of their time. Its constants were fitted to an
// H200, and hold on an H100.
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
  // Clusters of more than two leave some SMs of each processing cluster unused.
  const int usable = device.sm_count * 10 / (s.splits % 4 ? 12 : 11);
  const int sms = s.splits > 2 ? std::max(1, usable / s.splits) * s.splits : device.sm_count;
  const float per_sm = std::ceil(tiles * s.splits / sms);
  const float resident = std::min<float>(per_sm, room), waves = per_sm / resident;

  // A step is one wgmma with its decoding. An SM has a rate for them, and so has one warpgroup.
  const int span = shape.span(problem.format), slabs = CeilDiv(s.weight_rows, 64);
  const float steps = CeilDiv(CeilDiv(problem.k, span), s.splits * s.teams) * (span / 16.f) *
                      (problem.a_is_float16 ? 1.2f : 1);
  const float step_us = std::max(0.0255f, 0.0165f + shape.tokens * 0.00025f);
  const float lone_step_us = 0.052f + shape.tokens * 0.00005f;
  // Blocks start wherever the previous kernel ends first, so with room to spare they crowd.
  const float crowd = resident + (resident > 1 && room > resident);
  const float compute_us =
      steps * waves * Overlapped({crowd * s.teams * slabs * step_us, lone_step_us});

  const float value_bytes = 1.f / ValuesPerByte(problem.format);
  const float bytes = WeightBytes(problem, occupancy.experts * problem.n);
  const float memory_us = bytes / (0.75f * device.dram_gb_per_s * 1000);
  const float bytes_in_flight = std::min(tiles * s.splits, sms * resident) * s.stages *
                                s.weight_rows * shape.depth(problem.format) * value_bytes;
  const float latency_us = 0.79f * bytes / bytes_in_flight;

  float tile_us = 1.5f + 0.005f * shape.tokens + (s.teams > 1 ? 0.07f : 0);
  if (s.splits > 1) tile_us += 0.48f + 0.0096f * shape.tokens * slabs * (s.splits - 1) / s.splits;
  // With room to spare, the next kernel starts beside this one. Groups are listed first.
  const float launch_us = (room > resident ? 1.25f : 1.5f) + (problem.experts ? 1.5f : 0);
  return launch_us + Overlapped({compute_us, memory_us, latency_us}) + std::ceil(waves) * tile_us;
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
