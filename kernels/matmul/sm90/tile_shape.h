// The geometry of a tile kernel, which both the kernel and its planner need.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul {

inline constexpr int kRowBytes = 128;  // Of K in a stage: the widest swizzle.
inline constexpr int kKnBox = 64;      // A b that runs along N comes in boxes this wide.
inline constexpr int kMaxTileStages = 16;
inline constexpr int kMaxStripRows = 256;  // TMA's largest box.

// The rows of a stage that `cols` rows of b take.
constexpr int WeightRows(int cols, bool b_is_kn) { return b_is_kn ? RoundUp(cols, kKnBox) : cols; }

struct TileShape {
  int rows;  // Of a: 64 for each consumer warpgroup.
  int cols;  // Rows of b.
  bool gated = false;
  bool requantizes = false;  // Its result is FP8, and leaves 128 columns at a time.
  // What the main loop decides.
  bool holds_result = false;  // It leaves registers in which a result can wait to be stored.
  bool overlaps = true;       // A warpgroup starts each product before the last has ended.
  int own_bytes = 0;          // Its shared memory.
  int unrolled = 1;           // Stages that it takes at a time.

  constexpr int consumer_warps() const { return rows / 16; }
  constexpr int threads() const { return 32 * consumer_warps() + 128; }
  constexpr int blocks_per_sm() const { return rows == 64 ? 2 : 1; }
  // Wider tiles are for products that fill the GPU without a split of K.
  constexpr bool can_split() const { return cols <= 128; }

  // The result leaves through shared memory in boxes, of which the last may overlap the one before.
  constexpr int out_cols() const { return gated ? cols / 2 : cols; }
  constexpr int box_cols() const { return out_cols() < 64 || out_cols() % 64 == 32 ? 32 : 64; }
  constexpr int boxes() const { return CeilDiv(out_cols(), box_cols()); }
  constexpr int warp_buffer_bytes() const {
    if (requantizes) return 16 * kFp8BlockSize;
    return 16 * 2 * std::max(64, (holds_result ? 2 : boxes()) * box_cols());
  }

  // Shared memory holds the warps' buffers, the main loop's own part, the barriers, the stages and,
  // if K is split, the partial sums that other blocks send.
  constexpr int own_offset() const { return consumer_warps() * warp_buffer_bytes(); }
  constexpr int barriers_offset() const { return own_offset() + own_bytes; }
  constexpr int stages_offset() const {
    return RoundUp(barriers_offset() + 16 * (kMaxTileStages + 1), 1024);
  }
  constexpr int stage_bytes(bool b_is_kn) const {
    return (rows + WeightRows(cols, b_is_kn)) * kRowBytes;
  }
  constexpr int shared_bytes(bool b_is_kn, const Schedule& schedule) const {
    const int splits = schedule.splits;
    const int inbox = CeilDiv(consumer_warps(), splits) * (splits - 1) * 16 * cols * 4;
    return stages_offset() + schedule.stages * stage_bytes(b_is_kn) + inbox;
  }
};

// Whether b is read about once, so that L2 should not keep it.
bool StreamsWeights(const Problem& problem);

// Named sm90_tile_ROWSxCOLS, and then `suffix`.
Variant TileVariant(TileShape shape, const char* suffix, LaunchFunction launch);

}  // namespace warpkiln::matmul
