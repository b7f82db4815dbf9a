#include <set>

#include "kernels/mx_gemm/sm90/shape.h"

namespace warpkiln::mx_gemm {

const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.k == 0) return "K is 0";
  if (!problem.b_suits_tma) return "the rows of b must be contiguous and 16-byte aligned";
  return nullptr;
}

std::vector<Schedule> HopperSchedules(Shape shape, const Problem& problem,
                                      const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  std::set<std::string> seen;
  const int64_t row_tiles = problem.max_row_tiles(shape.tokens);
  const int spans = CeilDiv(problem.k, shape.span(problem.format));
  const int per_span = shape.span(problem.format) / shape.depth(problem.format);
  for (int splits : {1, 2, 3, 4, 5, 6, 8}) {
    if (splits > spans) break;
    for (int resident : {1, 2}) {
      const int strips = std::max<int>(1, device.sm_count * resident / splits / row_tiles);
      const int fitted = RoundUp(CeilDiv(problem.n, strips), 8);
      for (int rows : {fitted, RoundUp(fitted, 64), 64, 128, 64 * shape.warpgroups}) {
        if (rows > 64 * shape.warpgroups ||
            (splits > 1 && rows != fitted && rows != RoundUp(fitted, 64)))
          continue;
        const int64_t tiles = row_tiles * CeilDiv(problem.n, rows);
        for (int teams : {1, 2, 4}) {
          if (teams * CeilDiv(rows, 64) > shape.warpgroups) continue;
          if (teams > 1 && (!shape.streams() || teams > spans / splits)) continue;
          for (int share : {1, 2, 3, 4}) {
            const int warpgroups = teams * CeilDiv(rows, 64);
            if (share * warpgroups > shape.blocks_per_sm * shape.warpgroups) continue;
            if (!shape.streams() && share > shape.blocks_per_sm) continue;
            for (int flags : {0, 1}) {
              Schedule s{.tile_rows = shape.tokens,
                         .weight_rows = rows,
                         .splits = splits,
                         .teams = teams,
                         .flags = flags};
              const bool persistent = splits == 1 && teams == 1;
              s.blocks =
                  persistent ? std::min<int64_t>(tiles, device.sm_count * share) : tiles * splits;
              const int steps =
                  s.blocks < tiles ? 16 : std::max(2, CeilDiv(spans, splits) * per_span);
              for (s.stages = std::min(steps, 16); s.stages > 0; --s.stages) {
                if (Layout(shape, problem, s).shared_bytes <= device.SharedBudget(share)) break;
              }
              if (s.stages < std::max(2, teams)) continue;
              const float waves = CeilDiv(tiles * splits, device.sm_count);
              s.cost_us = 3 +
                          waves * CeilDiv(rows, 64) * CeilDiv(spans, splits) *
                              std::max(shape.tokens * 8.f, 400.f) / 1700 +
                          1.f / warpgroups + 1.f / s.stages;
              if (seen.insert(s.Label()).second) schedules.push_back(s);
            }
          }
        }
      }
    }
  }
  return schedules;
}

}  // namespace warpkiln::mx_gemm
