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
    if (pm > 1 && problem.m <= shape.rows) continue;
    const int64_t tiles = int64_t{CeilDiv(problem.m, shape.rows * pm)} *
                          CeilDiv(problem.n, shape.cols * pn) * pm * pn;
    for (int share = 1; share <= shape.blocks_per_sm(); ++share) {
      const int stages = std::min(16, (SharedBudget(device, share) - shape.shared_bytes(0)) /
                                          (shape.tile_bytes() + shape.control_bytes()));
      for (int resident = 1; resident <= share; ++resident) {
        if (resident > 1 && tiles <= device.sm_count) continue;
        for (int flags : {0, 1, 2, 4}) {
          if (flags == 1 && problem.m > 512) continue;
          if (flags > 1 && problem.m <= 1024) continue;
          const int slots = device.sm_count * resident;
          const float cost = CeilDiv(tiles, slots) * resident *
                                 (shape.rows * shape.cols + 64.f * (shape.rows + shape.cols)) *
                                 problem.k_blocks() / 60000 +
                             3;
          schedules.push_back({.cost_us = cost,
                               .blocks = int(std::min<int64_t>(tiles, slots)),
                               .stages = stages,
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
