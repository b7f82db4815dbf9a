// What a planner may know about a GPU. Plain data, so that plans can be tested without one.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "kernels/common/tensor.h"

namespace warpkiln {

struct DeviceFacts {
  int arch = 0;                    // Compute capability: 90 for Hopper, and 0 for an AMD GPU.
  int sm_count = 0;                // Or compute units.
  int shared_bytes_per_block = 0;  // The opt-in limit.
  int shared_bytes_per_sm = 0;
  int l2_bytes = 0;
  int dram_gb_per_s = 0;  // Peak.
  int gfx = 0;            // 942 for gfx942, and 0 for an NVIDIA GPU.

  // Such as "sm_90" or "gfx942".
  std::string ArchName() const;

  // The shared memory that each of `blocks` blocks can have on one SM.
  constexpr int SharedBudget(int blocks) const {
    return std::min(shared_bytes_per_block,
                    shared_bytes_per_sm / blocks / 128 * 128 - kReservedSharedBytes);
  }
  // The blocks that an SM has shared memory for.
  constexpr int BlocksThatFit(int shared_bytes) const {
    return shared_bytes_per_sm / (shared_bytes + kReservedSharedBytes);
  }

  static constexpr int kReservedSharedBytes = 1024;  // By the system, for each block.
};

// Queried once for each device.
const DeviceFacts& FactsOf(Device device);
inline const DeviceFacts& FactsOf(int nvidia_index) {
  return FactsOf(Device{Device::Kind::kCuda, nvidia_index});
}

// Throws the UnsupportedError for a GPU that this build has no kernel for.
[[noreturn]] void FailForArch(std::string_view arch);

}  // namespace warpkiln
