// How long a kernel takes. Each is fitted to an H200, over five shapes, batches of 1 to 64, one and
// four tokens, and float32 and bfloat16 states; the fits are good to about 8%.
#pragma once

#include <cmath>

#include "kernels/ssu/plan.h"

namespace warpkiln::ssu {

inline double StateElements(const Problem& problem) {
  return double(problem.sequences) * problem.groups * problem.group_rows * problem.dstate;
}

inline double StateBytes(const Problem& problem) {
  return StateElements(problem) * SizeOf(problem.state_dtype);
}

struct CostModel {
  float start_us, token_us;    // The latency of a block that runs alone.
  float memory_factor;         // Over the time to move the state at the peak rate.
  float element_ps, token_ps;  // One SM's time for an element, and for each token on it.

  float Microseconds(const Problem& problem, const DeviceFacts& device) const {
    const double memory = memory_factor * 2 * StateBytes(problem) / (1e3 * device.dram_gb_per_s);
    const double issue =
        StateElements(problem) / device.sm_count * (element_ps + token_ps * problem.tokens) / 1e6;
    // The larger decides, and they hinder each other where they are close.
    const double busy = std::sqrt(std::hypot(memory * memory, issue * issue));
    return start_us + token_us * problem.tokens + busy;
  }
};

inline constexpr CostModel kDirectPerHead{1.23, 0, 1.28, 62, 0};
inline constexpr CostModel kDirectPerChannel{1.01, 0.25, 1.89, 79, 86};
inline constexpr CostModel kTiledTwoRows{1.52, 0.08, 1.28, 141, 24};
inline constexpr CostModel kTiledFourRows{1.55, 0.13, 1.34, 77, 25};
inline constexpr CostModel kTiledPerChannel{2.17, 0.38, 1.92, 269, 87};
inline constexpr CostModel kVerticalOneStage{1.44, 0.17, 1.23, 69, 24};
inline constexpr CostModel kVerticalRing{3.3, 0.17, 1.25, 55, 22.5};
inline constexpr CostModel kHorizontal{2.17, 0.7, 1.25, 84, 19};

}  // namespace warpkiln::ssu
