// How long a kernel takes. Each but kHorizontal is fitted to an H100, over five shapes, batches of
// 1 to 256, one and four tokens, and float32 and bfloat16 states; the fits are good to about 6%.
#pragma once

#include <cmath>

#include "kernels/runtime/cost.h"
#include "kernels/ssu/plan.h"

namespace warpkiln::ssu {

inline double StateBytes(const Problem& problem) {
  return double(problem.sequences) * problem.groups * problem.group_rows * problem.dstate *
         SizeOf(problem.state_dtype);
}

struct CostModel {
  float start_us, token_us;    // The latency of a block that runs alone.
  float memory_factor;         // Over the time to move the state at the peak rate.
  float element_ps, token_ps;  // One SM's time for an element, and for each token on it,
  float narrow_ps;             // and for widening and rounding it, if it has 16 bits.

  // Each block takes `rows` rows.
  float Microseconds(const Problem& problem, const DeviceFacts& device, int rows) const {
    const int passes = 1 + (problem.final_state_only ? 1 : problem.tokens);
    const double memory = memory_factor * DramUs(passes * StateBytes(problem), device);
    const double blocks =
        double(problem.sequences) * problem.groups * CeilDiv(problem.group_rows, rows);
    const double elements =
        std::ceil(blocks / device.sm_count) * std::min(rows, problem.group_rows) * problem.dstate;
    const bool narrow = SizeOf(problem.state_dtype) == 2;
    const double issue =
        elements * (element_ps + narrow_ps * narrow + token_ps * problem.tokens) / 1e6;
    return start_us + token_us * problem.tokens + Overlapped({memory, issue});
  }
};

inline constexpr CostModel kDirectPerHead{1.36, 0, 1.18, 50, 0, 12};
inline constexpr CostModel kDirectPerChannel{1.04, 0.16, 1.39, 120, 73, 0};
inline constexpr CostModel kTiledTwoRows{1.45, 0.07, 1.18, 94, 23, 33};
inline constexpr CostModel kTiledFourRows{1.50, 0.07, 1.19, 75, 24.2, 0};
inline constexpr CostModel kAllModesTwoRows{1.22, 0.14, 1.16, 210, 76, 28};
inline constexpr CostModel kAllModesFourRows{1.74, 0.16, 1.13, 139, 48, 24};
inline constexpr CostModel kTiledPerChannel{1.47, 0.31, 1.72, 203, 86, 28};
inline constexpr CostModel kVerticalOneStage{1.44, 0.14, 1.16, 64, 24, 29};
inline constexpr CostModel kVerticalRing{1.01, 0.32, 1.18, 105, 10.4, 0};
inline constexpr CostModel kHorizontal{2.17, 0.7, 1.25, 84, 19, 0};  // From an H200.

}  // namespace warpkiln::ssu
