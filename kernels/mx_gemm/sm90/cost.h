// What the cost models of the Hopper kernels share.
#pragma once

#include <cmath>

#include "kernels/matmul/sm90/hopper.h"

namespace warpkiln::matmul::mx {

// Group sizes stay on the GPU, so the model takes rows to be spread over the experts at random.
struct Occupancy {
  float experts = 1;  // Those that have rows.
  float row_tiles;

  Occupancy(const Problem& problem, int tokens) : row_tiles(problem.max_row_tiles(tokens)) {
    if (!problem.experts) return;
    const float mean = float(problem.m) / problem.experts;
    experts = std::min<float>(problem.m, std::ceil(problem.experts * -std::expm1(-mean)));
    // An expert needs one more tile for each multiple of `tokens` that its rows exceed.
    constexpr int kNear = 5;
    const int first = std::max(1, int(mean / tokens) - kNear + 1);
    float more = first - 1;
    for (int i = first; i < first + 2 * kNear; ++i) {
      more += std::erfc((float(i) * tokens + 0.5f - mean) / std::sqrt(2 * mean)) / 2;
    }
    row_tiles = std::min(row_tiles, experts + problem.experts * more);
  }
};

// Of the weights and scales that are read.
inline float WeightBytes(const Problem& problem, float rows) {
  return rows * problem.k *
         (1.f / ValuesPerByte(problem.b_format.mx()) + 1.f / problem.b_format.block);
}

}  // namespace warpkiln::matmul::mx
