// What the Hopper planners share.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

inline const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.k == 0) return "K is 0";
  if (!problem.b_suits_tma) return "the rows of b must be contiguous and 16-byte aligned";
  return nullptr;
}

inline constexpr int kReservedSharedBytes = 1024;  // By the system, for each block.

// The costs are microseconds, from least-squares fits to the times of every schedule on real
// models' shapes. docs/tuning.md has the method.

// What a separate kernel that quantises `a` adds. Larger inputs cost more, but the same for all.
inline constexpr float kQuantizePassUs = 1.93f;

// A cluster must fit in one group of SMs, which leaves some unused.
inline int UsableSms(const DeviceFacts& device, int cluster) {
  return cluster <= 2 ? device.sm_count : device.sm_count * 10 / 11;
}

inline float DramUs(double bytes, const DeviceFacts& device) {
  constexpr double kEfficiency = 0.957;
  return bytes / (kEfficiency * 1e3 * device.dram_gb_per_s);
}

// Limits that are close do not overlap fully, so the largest is only a lower bound.
inline float SoftMax(std::initializer_list<float> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

}  // namespace warpkiln::fp8_gemm
