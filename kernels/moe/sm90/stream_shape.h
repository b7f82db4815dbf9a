// The geometry of the streaming kernels, which both they and their planner need.
#pragma once

#include "kernels/moe/layer.h"

namespace warpkiln::moe {

inline constexpr int kMaxStreamPairs = 4096, kMaxStreamExperts = 1152;

// One warp lists this many pairs, with room in each run for kFewRunPairs.
inline constexpr int kFewPairs = 32, kFewRunPairs = 8;

// Of a token, if the down product does the weighted sum.
inline constexpr int kMaxSummedPairs = 8;

// A step of K is this much of each row of weights.
inline constexpr int kStepBytes = 128;

// Pairs that have chosen one expert, as a part of the block's list.
struct alignas(8) ExpertRun {
  uint16_t expert, first, count;
  bool is_whole;  // No other run has this expert.
};

// Shared memory starts with the stages. Each has `depth` steps of weights, and then their inputs.
struct StreamShape {
  int columns, rows;  // Of a tile. A column is a pair, and a warp takes 16 rows.
  int parts;  // The warps that take the same rows. With several, each has one step of a stage.
  int depth, stages, blocks_per_sm;
  int input_step_bytes = kStepBytes;  // Of a column.
  int scale_bytes = 0;                // Of a stage.

  // Only the tiles for decoding can do the weighted sum.
  constexpr bool can_sum() const { return columns == 8; }
  constexpr int consumer_warps() const { return rows / 16 * parts; }
  // With one warp that loads weights, and one to load each stage's inputs.
  constexpr int threads() const { return 32 * (consumer_warps() + 1 + stages); }

  constexpr int stage_bytes() const {
    return depth * (rows * kStepBytes + columns * input_step_bytes);
  }
  // Offsets.
  constexpr int scales() const { return stages * stage_bytes(); }
  constexpr int barriers() const { return scales() + stages * scale_bytes; }
};

// With few columns the FP8 kernel quantises its inputs. With many, that would repeat too much work.
inline constexpr int kFewFp8Columns = 8, kManyFp8Columns = 32;

constexpr StreamShape Fp8StreamShape(int columns) {
  StreamShape shape{columns, 64, 1, 2, 4, 2};
  shape.scale_bytes = shape.depth * (shape.rows + columns) * sizeof(float);
  return shape;
}

// Decoding keeps a warp busy for longer than FP8 does, so several warps share a row's K. The first
// tile is for a few tokens, and ends soonest. The last shares its wider inputs among more rows.
inline constexpr StreamShape kMxTiles[] = {
    {8, 32, 4, 4, 3, 2}, {8, 64, 2, 2, 3, 2}, {16, 128, 2, 2, 4, 1}};

constexpr int StepValues(MxFormat format) { return kStepBytes * ValuesPerByte(format); }
constexpr int StepScales(MxFormat format) { return StepValues(format) / BlockSizeOf(format); }

// A row's scales have any alignment, so its slot has the 16-byte chunks around them.
constexpr int ScaleSlotBytes(MxFormat format, int depth) {
  return RoundUp(depth * StepScales(format), 16) + 16;
}

constexpr StreamShape MxStreamShape(int tile, MxFormat format) {
  StreamShape shape = kMxTiles[tile];
  shape.input_step_bytes = StepValues(format) * sizeof(uint16_t);
  shape.scale_bytes = shape.rows * ScaleSlotBytes(format, shape.depth);
  return shape;
}

// MX weights need bfloat16's range, so a float16 input is the sum of two bfloat16 columns.
constexpr int PairsOfRun(const Problem& problem, int columns) {
  return problem.format.is_mx() && problem.x_is_float16 ? columns / 2 : columns;
}

// Offsets of the block's lists, which follow the barriers.
struct StreamLists {
  StreamLists(const Problem& problem, const StreamShape& shape)
      : run_pairs(PairsOfRun(problem, shape.columns)), runs(shape.barriers() + shape.stages * 16) {
    const int most_runs = std::min(problem.experts + problem.pairs() / run_pairs, problem.pairs());
    pairs = runs + most_runs * sizeof(ExpertRun);
    const int places = problem.pairs() * (problem.pairs() <= kFewPairs ? kFewRunPairs : 1);
    served = pairs + places * sizeof(uint16_t);
    end = served + problem.pairs() * sizeof(bool);
  }

  int run_pairs;  // At most. It is a power of two.
  int runs, pairs, served, end;
};

}  // namespace warpkiln::moe
