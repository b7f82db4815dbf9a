// The schedules of the narrow kernel, and what each would cost.
#include <set>

#include "kernels/common/fail.h"
#include "kernels/mx_gemm/sm90/cost.h"
#include "kernels/mx_gemm/sm90/narrow_shape.h"

namespace warpkiln::matmul::mx {
namespace {

// The blocks that fit on an SM. Only the smallest shapes take under 128 registers a thread.
int Room(NarrowShape shape, const NarrowLayout& layout, const DeviceFacts& device) {
  const int warps = shape.tokens == 8 && shape.rows == 32 ? 20 : 16;
  int room = warps / layout.warps;
  while (room > 1 && layout.shared_bytes() > device.SharedBudget(room)) --room;
  return room;
}

double CostUs(NarrowShape shape, const Problem& problem, const DeviceFacts& device,
              const Schedule& s, const Fitted& fitted) {
  const auto& fit = fitted.mx_narrow;
  const Occupancy occupancy(problem, shape.tokens);
  const double tiles = std::ceil(occupancy.row_tiles) * CeilDiv(problem.n, s.weight_rows);
  const double tokens = std::min<double>(shape.tokens, problem.m / occupancy.row_tiles);
  // The busiest SM decides. Where group sizes are unknown, so is its share.
  const double mean = tiles / device.sm_count;
  double per_sm = problem.experts ? std::max(1.0, mean + 0.5) : std::ceil(mean);
  if (per_sm <= s.room) per_sm = std::lerp(per_sm, std::max(1.0, mean), fit.to_mean);
  const double resident = std::min<double>(per_sm, s.room);
  const double waves = std::lerp(per_sm / resident, std::ceil(per_sm / resident), fit.whole_waves);

  // A warp waits for each span, and multiplies it in turn with the others on its scheduler.
  const int spans = CeilDiv(problem.k, NarrowLayout::kSpan), slabs = shape.rows / 16;
  const double span_us = slabs * (fit.span + fit.span_tokens * shape.tokens / 8);
  const double rivals = std::min(s.teams, spans) * resident / 4;
  const double compute_us =
      waves * CeilDiv(spans, s.teams) * (fit.wait + span_us * (fit.alone + rivals));
  // Fewer warps read shorter runs of each row.
  const double memory_us = DramUs(WeightBytes(problem, occupancy.experts * problem.n), device) *
                           (fit.dram + fit.dram_runs / s.teams);
  // Every block reads all of its tokens.
  const double token_mb = tiles * tokens * problem.k * 2 / 1e6;
  const double l2_us = (tiles * WeightBytes(problem, s.weight_rows) / 1e6 + token_mb) * fit.l2;

  const double tile_us =
      fit.tile + resident * (fit.tile_tokens * tokens + fit.tile_warps * s.teams * slabs);
  double launch_us = fit.start + (problem.experts ? fit.groups : 0);
  if (mean <= 1 && s.teams > 8) launch_us += fit.no_room;  // For the next kernel to start.
  return launch_us + Overlapped({compute_us, memory_us, l2_us}, fit.overlap) + waves * tile_us +
         fit.token_bytes * token_mb;
}

const char* Refusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = HopperRefusal(problem, device)) return reason;
  if (problem.b_format.codes != DType::kE2M1x2) return "it takes only e2m1 weights";
  if (problem.planes() > 1) return "it takes no float16 a";
  if (problem.batch_invariant) return "its bits differ from those of the kernel for large M";
  const int64_t tiles = int64_t{problem.max_row_tiles(8)} * CeilDiv(problem.n, 32);
  return tiles > kMaxExtent / 2 ? "it has too many tiles" : nullptr;
}

std::vector<Schedule> Schedules(NarrowShape shape, const Problem& problem,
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
      Schedule s{.stages = 1, .tile_rows = shape.tokens, .weight_rows = width, .teams = warps};
      s.blocks = problem.max_row_tiles(shape.tokens) * CeilDiv(problem.n, width);
      s.room = Room(shape, NarrowLayout(shape, problem, s), device);
      schedules.push_back(s);
    }
  }
  return schedules;
}

}  // namespace

Variant NarrowVariant(NarrowShape shape, LaunchFunction launch) {
  return FittedVariant(Concat("sm90_", shape.tokens, "x", shape.rows), Refusal,
                       std::bind_front(Schedules, shape), std::bind_front(CostUs, shape), launch);
}

}  // namespace warpkiln::matmul::mx
