// What a planner may know about a GPU. Plain data, so that plans can be tested without one.
#pragma once

#include <algorithm>

namespace warpkiln {

struct DeviceFacts {
  int arch = 0;  // Compute capability: 90 for Hopper.
  int sm_count = 0;
  int shared_bytes_per_block = 0;  // The opt-in limit.
  int shared_bytes_per_sm = 0;
  int l2_bytes = 0;
  int dram_gb_per_s = 0;  // Peak.

  // The shared memory that each of `blocks` blocks can have on one SM.
  constexpr int SharedBudget(int blocks) const {
    constexpr int kReservedPerBlock = 1024;
    return std::min(shared_bytes_per_block,
                    shared_bytes_per_sm / blocks / 128 * 128 - kReservedPerBlock);
  }
};

// Queried once for each device.
const DeviceFacts& FactsOf(int device_index);

}  // namespace warpkiln
