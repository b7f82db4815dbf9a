// What the Hopper planners share.
#pragma once

#include "kernels/fp8_gemm/variant.h"
#include "kernels/runtime/cost.h"

namespace warpkiln::fp8_gemm {

inline const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.k == 0) return "K is 0";
  if (!problem.b_suits_tma) return "the rows of b must be contiguous and 16-byte aligned";
  return nullptr;
}

// The costs are microseconds, fitted to the times of schedules on an H100. docs/tuning.md has the
// method.

// What a separate kernel that quantises `a` adds. Larger inputs cost more, but the same for all.
inline constexpr double kQuantizePassUs = 1.34;

// How sharply the greatest of a kernel's limits decides its time.
inline constexpr double kOverlap = 3;

}  // namespace warpkiln::fp8_gemm
