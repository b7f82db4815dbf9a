// The one tile of AMD's matrix products. Nothing has been timed on these GPUs, so it is chosen to
// fit the smallest LDS, and is the same for every problem: a row's bits never depend on the batch.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::amd {

using matmul::Operands, matmul::Problem, matmul::Schedule;

inline constexpr int kTileRows = 64, kTileCols = 128, kTileThreads = 256;

constexpr int StagesOf(int gfx) { return gfx == 1250 ? 3 : 2; }

// `schedule` has what is particular to the row. Its cost is no time, and only orders the rows.
inline matmul::Variant PipelineVariant(const char* name, matmul::LaunchFunction launch,
                                       Schedule schedule = {}) {
  const auto refusal = [](const Problem& problem, const DeviceFacts& device) -> const char* {
    if (!device.gfx) return "it needs an AMD GPU";
    return problem.can_align_b() ? nullptr
                                 : "it needs contiguous rows of b that are aligned to 16 bytes";
  };
  const auto schedules = [schedule](const Problem&, const DeviceFacts& device) {
    std::vector<Schedule> one{schedule};
    one[0].stages = StagesOf(device.gfx), one[0].tile_rows = kTileRows;
    return one;
  };
  return {name, refusal, schedules, launch};
}

}  // namespace warpkiln::amd
