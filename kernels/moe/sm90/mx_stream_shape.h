// The geometry of the MX streaming kernel, which both it and its planner need.
#pragma once

#include <bit>

#include "kernels/moe/layer.h"

namespace warpkiln::moe {

inline constexpr int kStreamWarps = 12, kStreamThreads = 32 * kStreamWarps;
inline constexpr int kMaxStreamPairs = kStreamThreads;

// A slab is the rows of one mma.sync, and a step is a cache line of each.
inline constexpr int kSlabRows = 16, kStepBytes = 128;
inline constexpr int kGroupColumns = 8;  // Of that mma.sync.

// A warp's ring of steps. Each has its weights, and then a slot for each row's scales.
inline constexpr int kRingStages = 2, kScaleSlotBytes = 16;
inline constexpr int kStageBytes = kSlabRows * (kStepBytes + kScaleSlotBytes);

// A block has the inputs of this many groups at a time, which is usually all that it meets.
inline constexpr int kStagedGroups = 2;

// Pairs that one mma.sync multiplies by the same expert.
struct PairGroup {
  int expert, count;
  uint16_t pairs[kGroupColumns];
};

constexpr int StepsOf(const Problem& problem, int k) {
  return CeilDiv(k / problem.format.values_per_element(), kStepBytes);
}

// MX weights need bfloat16's range, so a float16 input is the sum of two bfloat16 columns.
constexpr int ColumnsOfPair(const Problem& problem) { return problem.x_is_float16 ? 2 : 1; }

inline constexpr int kStaticBytes = 256;  // At most, of shared memory.

// Offsets in shared memory, which starts with the warps' rings.
struct StreamLayout {
  StreamLayout(const Problem& problem, const Schedule& schedule, bool is_up, int group_pairs) {
    const int steps = StepsOf(problem, is_up ? problem.hidden : problem.inner);
    // With the padding, two columns load from different banks.
    pitch = steps * 2 * kStepBytes * problem.format.values_per_element() + 64;
    group_bytes = group_pairs * ColumnsOfPair(problem) * pitch;
    const bool has_parts = (is_up ? schedule.up_parts : schedule.down_parts) > 1;
    inputs = kPartials + (has_parts ? 2 * kStreamThreads * 4 * sizeof(float) : 0);
    keys = inputs + kStagedGroups * group_bytes;
    groups = keys + RoundUp(problem.pairs(), 4) * sizeof(uint32_t);
    bytes = groups + problem.pairs() * sizeof(PairGroup);
  }

  static constexpr int kPartials = kStreamWarps * kRingStages * kStageBytes;
  int inputs, keys, groups, bytes;
  int pitch, group_bytes;  // Within the inputs.
};

// The most pairs in a group: a power of two, or 0 if not even one fits in shared memory.
inline int GroupPairsOf(const Problem& problem, const Schedule& schedule, bool is_up,
                        const DeviceFacts& device) {
  constexpr int kMaxK = 1 << 20;
  if (std::max(problem.hidden, problem.inner) > kMaxK) return 0;
  int pairs = std::min<int>(std::bit_ceil<uint32_t>(problem.tokens),
                            kGroupColumns / ColumnsOfPair(problem));
  const int budget = device.SharedBudget(1) - kStaticBytes;
  while (pairs && StreamLayout(problem, schedule, is_up, pairs).bytes > budget) pairs /= 2;
  return pairs;
}

}  // namespace warpkiln::moe
