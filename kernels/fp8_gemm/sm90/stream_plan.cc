#include <set>
#include "kernels/fp8_gemm/sm90/hopper.h"
#include "kernels/fp8_gemm/sm90/stream_shape.h"

namespace warpkiln::fp8_gemm {

const char* StreamRefusal(StreamShape shape, const Problem& problem, const DeviceFacts& device) {
  if (shape.quantizes && !(problem.a_is_16bit && problem.a_suits_tma)) {
    return "a must be bfloat16 or float16, with contiguous rows that are 16-byte aligned";
  }
  if (problem.experts) return "it serves no groups";
  if (problem.m > 65535 * shape.tokens) return "M is too large for its grid";
  return HopperRefusal(problem, device);
}

std::vector<Schedule> StreamSchedules(StreamShape shape, const Problem& problem,
                                      const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  std::set<std::string> seen;
  const int token_tiles = CeilDiv(problem.m, shape.tokens);
  for (int splits : {1, 2, 3, 4, 6, 8}) {
    if (splits > problem.k_blocks() || (splits > 1 && problem.batch_invariant)) break;
    for (int resident : {1, 2, 3})
      for (int round : {8, 64}) {
        const int strips = std::max(1, device.sm_count * resident / splits / token_tiles);
        int rows = RoundUp(CeilDiv(problem.n, strips), round);
        if (rows > shape.max_rows() && splits > 1) continue;
        rows = std::min(rows, shape.max_rows());
        if (rows < 32 && resident > 1) continue;
        for (int share : {resident, 2 * resident, 3 * resident})
          for (int flags : {1, 17}) {
            if (flags == 17 && (shape.quantizes || !problem.a_is_16bit)) continue;
            Schedule s{.quantizes_a = shape.quantizes,
                       .weight_rows = rows,
                       .splits = splits,
                       .flags = flags};
            s.blocks = CeilDiv(problem.n, rows) * splits * token_tiles;
            const int steps = CeilDiv(CeilDiv(problem.k_blocks(), splits), shape.depth);
            for (s.stages = std::min(steps, 32); s.stages > 0; --s.stages) {
              if (StreamLayout(shape, problem.m, problem.b_has_row_scales, s).shared_bytes <=
                  SharedBudget(device, share))
                break;
            }
            if (s.stages < std::min(2, steps)) continue;
            s.cost_us = 2 + token_tiles * (problem.n / 3e6f * problem.k) + shape.tokens * 0.001f +
                        (share != 2) + resident * 0.1f + std::abs(rows - 64) * 0.002f;
            if (seen.insert(s.Label()).second) schedules.push_back(s);
          }
      }
  }
  return schedules;
}

}  // namespace warpkiln::fp8_gemm
