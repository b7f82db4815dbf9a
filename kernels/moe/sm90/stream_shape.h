// The geometry of the streaming kernels, which both they and their planner need.
#pragma once

#include "kernels/moe/layer.h"

namespace warpkiln::moe {

// A block takes half an SM, so that the down kernel loads its first weights beside the up kernel.
inline constexpr int kStreamWarps = 12, kStreamThreads = 32 * kStreamWarps;
inline constexpr int kMaxStreamPairs = kStreamThreads;

// A slab is the rows of one mma.sync, and a step is a cache line of each.
inline constexpr int kSlabRows = 16, kStepBytes = 128;
inline constexpr int kGroupColumns = 8;  // Of that mma.sync.

// The most rows of w_down for a block, whose results for all pairs must fit in shared memory.
inline constexpr int kMaxStripRows = 64;

constexpr int StepsOf(const Problem& problem, int k) {
  return CeilDiv(k / problem.format.values_per_element(), kStepBytes);
}

// Whole waves, with strips that differ by at most a row.
constexpr int DownBlocks(const Problem& problem, const DeviceFacts& device) {
  return RoundUp(CeilDiv(problem.hidden, kMaxStripRows), device.sm_count);
}

}  // namespace warpkiln::moe
