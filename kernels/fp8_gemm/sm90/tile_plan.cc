#include "kernels/fp8_gemm/sm90/hopper.h"
#include "kernels/fp8_gemm/sm90/tile_shape.h"

namespace warpkiln::fp8_gemm {

const char* TileRefusal(TileShape shape, const Problem& problem, const DeviceFacts& device) {
  if (problem.b_has_row_scales && !shape.row_scales) return "b_scale must have 128 x 128 blocks";
  if (!problem.b_has_row_scales && shape.row_scales)
    return "b_scale must have a row for each of b's";
  return HopperRefusal(problem, device);
}

std::vector<Schedule> TileSchedules(TileShape shape, const Problem& problem,
                                    const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  for (auto [pm, pn] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
    if (pm > 1 && (problem.m <= shape.rows || problem.experts)) continue;
    const int mt = problem.experts
                       ? MaxRowTiles(problem.m, problem.experts, problem.max_group_rows, shape.rows)
                       : CeilDiv(problem.m, shape.rows * pm);
    const int64_t tiles = int64_t{mt} * CeilDiv(problem.n, shape.cols * pn) * pm * pn;
    for (int share = 1; share <= 2; ++share) {
      if (share > shape.blocks_per_sm()) break;
      const int stages = std::min(
          16, (SharedBudget(device, share) - shape.shared_bytes(0)) / (shape.tile_bytes() + 16));
      for (int resident = 1; resident <= share; ++resident) {
        if (resident > 1 && tiles <= device.sm_count) continue;
        for (int flags : {0, 1}) {
          if (flags && problem.m > 512 && !problem.experts) continue;
          const int slots = device.sm_count * resident;
          const float cost = CeilDiv(tiles, slots) * resident *
                                 (shape.rows * shape.cols + 32.f * (shape.rows + shape.cols)) *
                                 problem.k_blocks() / 70000 +
                             5;
          schedules.push_back({.cost_us = cost,
                               .blocks = int(std::min<int64_t>(tiles, slots)),
                               .stages = stages,
                               .tile_rows = shape.rows,
                               .weight_rows = shape.cols,
                               .pair_m = pm,
                               .pair_n = pn,
                               .flags = flags});
        }
      }
    }
  }
  return schedules;
}

}  // namespace warpkiln::fp8_gemm
