// What the Hopper planners share.
#pragma once

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

inline const char* HopperRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (problem.k == 0) return "K is 0";
  if (!problem.b_suits_tma) return "the rows of b must be contiguous and 16-byte aligned";
  return nullptr;
}

// The shared memory that each of `blocks` blocks can have on one SM.
inline int SharedBudget(const DeviceFacts& device, int blocks) {
  constexpr int kReservedPerBlock = 1024;
  return std::min(device.shared_bytes_per_block,
                  device.shared_bytes_per_sm / blocks / 128 * 128 - kReservedPerBlock);
}

}  // namespace warpkiln::fp8_gemm
