// The geometry of the Hopper kernel, which both the kernel and its planner need.
#pragma once

#include <algorithm>

#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

// The values of K in one swizzled row of activations.
inline constexpr int kChunk = 64;

// What is fixed at compile time, beside the weights' format.
struct Shape {
  int tokens;         // Rows of a for each tile.
  int warpgroups;     // The most consumers that a block can have.
  int blocks_per_sm;  // As far as registers go.

  // With few tokens the time is that of reading the weights, and a stage takes 128 bytes of a row.
  constexpr bool streams() const { return tokens <= 32; }
  // A group's last tile is half empty on average. If it has at most these, it gets a narrower
  // wgmma.
  constexpr int short_tokens() const { return tokens == 256 ? 128 : 0; }
  // The values of K in a stage.
  constexpr int depth(MxFormat format) const {
    return streams() ? 128 * ValuesPerByte(format) : tokens == 64 ? 2 * kChunk : kChunk;
  }
  // The values of K whose scales are fetched together: whole stages. K is shared out in spans.
  constexpr int span(MxFormat format) const { return std::max(depth(format), 128); }

  // The values of K that are decoded while the product of the ones before runs. Two blocks of four
  // warpgroups have registers only for short batches.
  constexpr int batch() const { return blocks_per_sm > 1 ? kMxBlockSize : kChunk; }

  // Tall tiles need registers from the producer, which must then be a whole warpgroup.
  constexpr bool trades_registers() const { return tokens >= 128; }
  constexpr int producer_threads() const { return trades_registers() ? 128 : 32; }
  constexpr int max_threads() const { return 128 * warpgroups + producer_threads(); }
  static constexpr int kProducerRegisters = 32;
  constexpr int consumer_registers() const {
    const int at_launch = 65536 / (blocks_per_sm * max_threads()) / 8 * 8;
    return (at_launch * (warpgroups + 1) - kProducerRegisters) / warpgroups / 8 * 8;
  }
};

// What follows from a schedule. Shared memory holds the stages, each its tokens and then its
// weights; then the partial sums that other blocks send; then the barriers.
struct Layout {
  int weight_rows, splits, teams, stages;
  int planes;
  int token_rows;  // Loaded for each tile: fewer than it has if M is small, as TMA pads slowly.
  int team_warps;
  int weights_offset, stage_bytes;
  int inbox_offset, barriers_offset, shared_bytes;

  constexpr Layout(Shape shape, const Problem& problem, const Schedule& schedule)
      : weight_rows(schedule.weight_rows),
        splits(schedule.splits),
        teams(schedule.teams),
        stages(schedule.stages),
        planes(problem.planes()),
        token_rows(std::min(problem.max_group_rows, shape.tokens)),
        team_warps(CeilDiv(weight_rows, 64) * 4),
        weights_offset(planes * shape.tokens * shape.depth(problem.b_format.mx()) * 2),
        stage_bytes(
            RoundUp(weights_offset + output_warps() * 16 * shape.depth(problem.b_format.mx()) /
                                         ValuesPerByte(problem.b_format.mx()),
                    1024)),
        inbox_offset(stages * stage_bytes),
        barriers_offset(inbox_offset +
                        CeilDiv(output_warps(), splits) * (splits - 1) * 16 * shape.tokens * 4),
        shared_bytes(barriers_offset + 16 * stages + 8) {}

  constexpr int output_warps() const { return CeilDiv(weight_rows, 16); }
  constexpr int consumer_warps() const { return teams * team_warps; }
};

inline constexpr Shape kShapes[] = {
    {16, 4, 2},
    {128, 3, 1},
#ifndef WARPKILN_FAST_BUILD
    {8, 4, 2},
    {32, 4, 1},
    {64, 3, 1},
    // Experts tend to have a multiple of 128 rows on average, and so half of them have a few more.
    {144, 3, 1},
    {256, 2, 1},
#endif
};

Variant HopperVariant(Shape shape, LaunchFunction launch);

// Takes the shape that has the schedule's tokens. Each format is compiled by itself.
template <MxFormat kFormat>
void LaunchHopper(const Operands& op, const Schedule& schedule, Stream stream);

}  // namespace warpkiln::matmul::mx
