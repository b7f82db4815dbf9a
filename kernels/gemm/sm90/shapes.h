// The geometry of the Hopper kernels, which both they and their planners need.
#pragma once

#include <algorithm>

#include "kernels/gemm/variant.h"

namespace warpkiln::gemm::hopper {

// A stage holds this much of K: 128 bytes, the widest swizzle.
inline constexpr int kStep = 64;
inline constexpr int kRowBytes = 2 * kStep;
// Operands that run along N, and the output, move in boxes of this many columns.
inline constexpr int kBoxCols = 64;
inline constexpr int kStageBarrierBytes = 16;

// What a stage takes for `cols` columns of the output.
constexpr int WeightBytes(int cols, bool b_is_kn) {
  return (b_is_kn ? RoundUp(cols, kBoxCols) : cols) * kRowBytes;
}

// The tile kernel. Shared memory holds the warps' output buffers, the stages, then their barriers.
struct TileLayout {
  static constexpr int kRows = 128, kConsumerWarps = kRows / 16;
  static constexpr int kThreads = 32 * kConsumerWarps + 128;
  static constexpr int kWarpBufferBytes = 2 * 16 * kBoxCols * 2;
  static constexpr int kRingOffset = kConsumerWarps * kWarpBufferBytes;

  int stages, stage_bytes;

  constexpr TileLayout(bool b_is_kn, const Schedule& schedule)
      : stages(schedule.stages),
        stage_bytes(kRows * kRowBytes + WeightBytes(schedule.tile_cols, b_is_kn)) {}

  constexpr int barrier_offset() const { return kRingOffset + stages * stage_bytes; }
  constexpr int shared_bytes() const { return barrier_offset() + stages * kStageBarrierBytes; }
};

// The streaming kernel. Shared memory holds the stages, the partial sums that other blocks send,
// the stages' barriers, then the barrier of those sums.
struct StreamLayout {
  static constexpr int kMaxCols = 256;  // TMA's largest box.
  static constexpr int kMaxThreads = 2 * kMaxCols + 64;

  int cols, splits, stages;
  int stage_bytes, inbox_offset, barrier_offset;

  constexpr StreamLayout(int tokens, bool b_is_kn, const Schedule& schedule)
      : cols(schedule.tile_cols),
        splits(schedule.splits),
        stages(schedule.stages),
        stage_bytes(tokens * kRowBytes + WeightBytes(cols, b_is_kn)),
        inbox_offset(stages * stage_bytes),
        // wgmma always reads 64 rows, so the last stage needs memory behind it.
        barrier_offset(inbox_offset +
                       std::max(CeilDiv(output_warps(), splits) * (splits - 1) * 16 * tokens * 4,
                                (RoundUp(cols, 64) - cols) * kRowBytes)) {}

  constexpr int output_warps() const { return CeilDiv(cols, 16); }
  constexpr int consumer_warps() const { return RoundUp(output_warps(), 4); }
  constexpr int threads() const { return 32 * (consumer_warps() + 2); }
  constexpr int shared_bytes() const { return barrier_offset + (stages + 1) * kStageBarrierBytes; }
};

const char* TileRefusal(const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> TileSchedules(int cols, const Problem& problem, const DeviceFacts& device);

const char* StreamRefusal(int tokens, const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> StreamSchedules(int tokens, const Problem& problem,
                                      const DeviceFacts& device);

}  // namespace warpkiln::gemm::hopper
