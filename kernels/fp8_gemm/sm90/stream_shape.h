// The geometry of a streaming kernel, which both the kernel and its planner need.
#pragma once

#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul::fp8 {

inline constexpr int kMaxQuantizerWarps = 8;

// What is fixed at compile time.
struct StreamShape {
  int tokens;  // Rows of a for each block.
  int depth;   // Blocks of K in each stage.
  bool quantizes = false;

  // Of a thread. They decide how many blocks share an SM.
  constexpr int registers() const {
    return tokens * depth >= 64 ? 96 : tokens * depth > 16 || quantizes ? 56 : 40;
  }
};

// What follows from a schedule. Shared memory holds the stages' tiles, then the partial sums that
// other blocks send, then the stages' scales, then their barriers.
struct StreamLayout {
  int weight_rows, splits, stages;
  int token_rows;  // Loaded for each block: fewer than it has if M is small, as TMA pads slowly.
  int consumer_warps, quantizer_warps;
  int b_scales;       // For each block of K.
  int slice_bytes;    // One block of K: weights, e4m3 tokens and, to be quantised, 16-bit tokens.
  int control_bytes;  // The scales of one stage, and the barrier of its 16-bit tokens.
  int inbox_offset, control_offset, barriers_offset, shared_bytes;

  static constexpr int kBarrierBytes = 16;

  constexpr StreamLayout(StreamShape shape, const Problem& problem, const Schedule& schedule)
      : weight_rows(schedule.weight_rows),
        splits(schedule.splits),
        stages(schedule.stages),
        token_rows(std::min(problem.m, shape.tokens)),
        consumer_warps(CeilDiv(weight_rows, 64) * 4),
        quantizer_warps(shape.quantizes
                            ? std::min(CeilDiv(token_rows * shape.depth, 4), kMaxQuantizerWarps)
                            : 0),
        b_scales(problem.b_has_row_scales ? weight_rows : 4),
        slice_bytes(
            (weight_rows + shape.tokens + (shape.quantizes ? RoundUp(2 * token_rows, 8) : 0)) *
            kBlockK),
        control_bytes(kBarrierBytes + 4 * shape.depth * (shape.tokens + b_scales)),
        inbox_offset(stages * shape.depth * slice_bytes),
        control_offset(inbox_offset +
                       CeilDiv(output_warps(), splits) * (splits - 1) * 16 * shape.tokens * 4),
        barriers_offset(control_offset + stages * control_bytes),
        // wgmma always reads 64 rows, so the last slice needs memory behind it.
        shared_bytes(std::max(barriers_offset + (stages + 1) * kBarrierBytes,
                              inbox_offset - slice_bytes + 16 * consumer_warps * kBlockK)) {}

  constexpr int output_warps() const { return CeilDiv(weight_rows, 16); }
  constexpr int threads() const { return 32 * (consumer_warps + 2 + quantizer_warps); }
};

Variant StreamVariant(StreamShape shape, LaunchFunction launch);

}  // namespace warpkiln::matmul::fp8
