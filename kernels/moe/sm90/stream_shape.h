// The geometry of the streaming kernel, which both it and its planner need.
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
inline constexpr int kRingStages = 3, kScaleSlotBytes = 16;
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
constexpr int ColumnsOfPair(const Problem& problem) {
  return problem.format.is_mx() && problem.x_is_float16 ? 2 : 1;
}

inline constexpr int kStaticBytes = 256;  // At most, of shared memory.

// Offsets in shared memory, which starts with the warps' rings.
struct StreamLayout {
  StreamLayout(const Problem& problem, int k, int parts, int group_pairs) {
    const int steps = StepsOf(problem, k);
    const int step_bytes =
        problem.format.is_fp8() ? kStepBytes : 2 * kStepBytes * problem.format.values_per_element();
    pitch = steps * step_bytes + 64;  // Two columns then load from different banks.
    const int columns_bytes = group_pairs * ColumnsOfPair(problem) * pitch;
    scales = columns_bytes;
    group_bytes =
        columns_bytes + (problem.format.is_fp8() ? steps * kGroupColumns * sizeof(float) : 0);
    inputs = partials + (parts > 1 ? 2 * kStreamThreads * 4 * sizeof(float) : 0);
    groups = inputs + kStagedGroups * group_bytes;
    experts = groups + problem.pairs() * sizeof(PairGroup);
    bytes = experts + problem.pairs() * sizeof(int);
  }

  static constexpr int partials = kStreamWarps * kRingStages * kStageBytes;
  int inputs, groups, experts, bytes;
  int pitch, scales, group_bytes;  // Within the inputs.
};

// The most pairs in a group: a power of two, or 0 if not even one fits in shared memory.
inline int GroupPairsOf(const Problem& problem, const DeviceFacts& device) {
  constexpr int kMaxK = 1 << 20;
  const int k = std::max(problem.hidden, problem.inner);
  int pairs = std::min<int>(std::bit_ceil<uint32_t>(problem.tokens),
                            kGroupColumns / ColumnsOfPair(problem));
  if (k > kMaxK) return 0;
  while (pairs && StreamLayout(problem, k, 2, pairs).bytes + kStaticBytes > device.SharedBudget(1))
    pairs /= 2;
  return pairs;
}

}  // namespace warpkiln::moe
