// The schedules of the narrow kernel, and a model of their time, fitted to an H100.
#include <set>

#include "kernels/mx_gemm/sm90/cost.h"
#include "kernels/mx_gemm/sm90/narrow_shape.h"

namespace warpkiln::mx_gemm {
namespace {

// The blocks that fit on an SM. Only the smallest shapes take under 128 registers a thread.
int Room(NarrowShape shape, const NarrowLayout& layout, const DeviceFacts& device) {
  const int warps = shape.tokens == 8 && shape.rows == 32 ? 20 : 16;
  int room = warps / layout.warps;
  while (room > 1 && layout.shared_bytes() > device.SharedBudget(room)) --room;
  return room;
}

float CostUs(NarrowShape shape, const Problem& problem, const DeviceFacts& device,
             const Schedule& s) {
  const Occupancy occupancy(problem, shape.tokens);
  const float tiles = std::ceil(occupancy.row_tiles) * CeilDiv(problem.n, s.weight_rows);
  const float tokens = std::min<float>(shape.tokens, problem.m / occupancy.row_tiles);
  const int room = Room(shape, NarrowLayout(shape, problem, s), device);
  // The busiest SM decides. Where group sizes are unknown, so is its share.
  const float mean = tiles / device.sm_count;
  float per_sm = problem.experts ? std::max(1.f, mean + 0.5f) : std::ceil(mean);
  if (per_sm <= room) per_sm += 0.14f * (std::max(1.f, mean) - per_sm);
  const float resident = std::min<float>(per_sm, room);
  const float waves = std::lerp(per_sm / resident, std::ceil(per_sm / resident), 0.265f);

  // A warp waits for each span, and multiplies it in turn with the others on its scheduler.
  const int spans = CeilDiv(problem.k, NarrowLayout::kSpan), slabs = shape.rows / 16;
  const float span_us = slabs * (0.0552f + 0.0225f * shape.tokens / 8);
  const float rivals = std::min(s.teams, spans) * resident / 4;
  const float compute_us =
      waves * CeilDiv(spans, s.teams) * (0.0992f + span_us * (2.54f + 0.915f * rivals));
  // Fewer warps read shorter runs of each row.
  const float memory_us = DramUs(WeightBytes(problem, occupancy.experts * problem.n), device) *
                          0.794f * (1 + 1.16f / s.teams);
  // Every block reads all of its tokens.
  const float token_mb = tiles * tokens * problem.k * 2 / 1e6f;
  const float l2_us = (tiles * WeightBytes(problem, s.weight_rows) / 1e6f + token_mb) / 18;

  const float tile_us = 1.08f + resident * (0.0288f * tokens + 0.0192f * s.teams * slabs);
  float launch_us = 0.202f + (problem.experts ? 1.22f : 0);
  if (mean <= 1 && s.teams > 8) launch_us += 0.0872f;  // No room for the next kernel to start.
  return launch_us + Overlapped({compute_us, memory_us, l2_us}) + waves * tile_us +
         0.0138f * token_mb;
}

}  // namespace

const char* NarrowRefusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = HopperRefusal(problem, device)) return reason;
  if (problem.format != MxFormat::kE2M1) return "it takes only e2m1 weights";
  if (problem.a_is_float16) return "it takes no float16 a";
  const int64_t tiles = int64_t{problem.max_row_tiles(8)} * CeilDiv(problem.n, 32);
  return tiles > kMaxExtent / 2 ? "it has too many tiles" : nullptr;
}

std::vector<Schedule> NarrowSchedules(NarrowShape shape, const Problem& problem,
                                      const DeviceFacts& device) {
  const int row_tiles = std::ceil(Occupancy(problem, shape.tokens).row_tiles);
  std::set<int> widths = {shape.rows};
  for (const int resident : {1, 2}) {
    const int fitted = CeilDiv(problem.n, std::max(1, device.sm_count * resident / row_tiles));
    if (fitted <= shape.rows && fitted > shape.rows - 16) widths.insert(fitted);
  }
  std::vector<Schedule> schedules;
  for (const int width : widths) {
    for (const int warps : {2, 4, 6, 8, 12, 16}) {
      if (warps > 2 && warps >= 2 * CeilDiv(problem.k, NarrowLayout::kSpan)) break;
      Schedule s{.tile_rows = shape.tokens, .weight_rows = width, .teams = warps, .stages = 1};
      s.blocks = problem.max_row_tiles(shape.tokens) * CeilDiv(problem.n, width);
      s.cost_us = CostUs(shape, problem, device, s);
      schedules.push_back(s);
    }
  }
  return schedules;
}

}  // namespace warpkiln::mx_gemm
