// The geometry of the narrow kernel, which both the kernel and its planner need.
#pragma once

#include "kernels/mx_gemm/sm90/shape.h"

namespace warpkiln::matmul::mx {

struct NarrowShape {
  int tokens, rows;  // The most of a and of b in a tile.
};

// What follows from a schedule, whose teams are single warps. Each has its own part of shared
// memory for one span of weights and tokens, and later for its sums.
struct NarrowLayout {
  static constexpr int kMaxWarps = 16;
  static constexpr int kSpan = 4 * kMxBlockSize;

  int weight_rows, warps;
  int warp_bytes;

  constexpr NarrowLayout(NarrowShape shape, const Problem& problem, const Schedule& schedule)
      : weight_rows(schedule.weight_rows),
        warps(schedule.teams),
        warp_bytes(shape.rows * kSpan / 2 +
                   (shape.tokens > 8 ? shape.tokens : std::min(problem.max_group_rows, 8)) * kSpan *
                       2) {}

  constexpr int shared_bytes() const { return warps * warp_bytes; }
};

Variant NarrowVariant(NarrowShape shape, LaunchFunction launch);

}  // namespace warpkiln::matmul::mx
