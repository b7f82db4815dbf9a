// The geometry of the FP8 streaming kernel, which both it and its planner need.
#pragma once

#include "kernels/moe/layer.h"

namespace warpkiln::moe {

// Pairs that have chosen one expert, as a part of the block's list.
struct alignas(8) ExpertRun {
  uint16_t expert, first, count;
  bool is_whole;  // No other run has this expert.
};

// Offsets in shared memory, which starts with the stages. Each has kDepth slices of weights, and
// then as many of inputs.
struct Fp8StreamLayout {
  static constexpr int kDepth = 2, kSliceBytes = 128;  // Blocks of K in a stage, and a row of one.
  static constexpr int kRows = 64, kStages = 4;
  // With few columns the kernel quantises its inputs. With many, that would repeat too much work.
  static constexpr int kFewColumns = 8, kManyColumns = 32;
  // The warps that multiply, one that loads weights, and one to load each stage's inputs.
  static constexpr int kConsumerWarps = 4, kThreads = 32 * (kConsumerWarps + 1 + kStages);
  static constexpr int kBlocksPerSm = 2;
  static constexpr int kMaxPairs = 4096, kMaxExperts = 4 * kThreads;

  static constexpr int StageBytes(int columns) { return kDepth * (kRows + columns) * kSliceBytes; }
  static constexpr int Scales(int columns) { return kStages * StageBytes(columns); }
  static constexpr int Barriers(int columns) {
    return Scales(columns) + kStages * kDepth * (kRows + columns) * sizeof(float);
  }

  Fp8StreamLayout(const Problem& problem, int columns) : runs(Barriers(columns) + kStages * 16) {
    const int most_runs = std::min(problem.experts + problem.pairs() / columns, problem.pairs());
    pairs = runs + most_runs * sizeof(ExpertRun);
    bytes = pairs + problem.pairs() * sizeof(uint16_t);
  }

  int runs, pairs, bytes;
};

}  // namespace warpkiln::moe
