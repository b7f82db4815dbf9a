// The geometry of the streaming kernel, which both it and its planner need.
#pragma once

#include "kernels/gemm/variants.h"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul::halves {

inline constexpr int kStep = kRowBytes / 2;  // The values of K in a stage.

// Of a thread. They decide how many blocks share an SM.
constexpr int StreamRegisters(int tokens) { return tokens == 64 ? 72 : tokens / 2 + 32; }

// Shared memory holds the stages, the partial sums that other blocks send,
// the stages' barriers, then the barrier of those sums.
struct StreamLayout {
  int cols, splits, stages;
  int stage_bytes, inbox_offset, barrier_offset;

  constexpr StreamLayout(bool b_is_kn, const Schedule& schedule)
      : cols(schedule.weight_rows),
        splits(schedule.splits),
        stages(schedule.stages),
        stage_bytes((schedule.tile_rows + WeightRows(cols, b_is_kn)) * kRowBytes),
        inbox_offset(stages * stage_bytes),
        // wgmma always reads 64 rows, so the last stage needs memory behind it.
        barrier_offset(inbox_offset + std::max(CeilDiv(output_warps(), splits) * (splits - 1) * 16 *
                                                   schedule.tile_rows * 4,
                                               (RoundUp(cols, 64) - cols) * kRowBytes)) {}

  constexpr int output_warps() const { return CeilDiv(cols, 16); }
  constexpr int consumer_warps() const { return RoundUp(output_warps(), 4); }
  constexpr int threads() const { return 32 * (consumer_warps() + 2); }
  constexpr int shared_bytes() const { return barrier_offset + (stages + 1) * 16; }
};

Variant StreamVariant(int tokens, LaunchFunction launch);

}  // namespace warpkiln::matmul::halves
