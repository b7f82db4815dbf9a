// The geometry of a tile kernel, which both the kernel and its planner need.
#pragma once

#include <numeric>

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

inline constexpr int kScaleSlots = 2;
inline constexpr int kMaxTileStages = 16;
inline constexpr int kMaxSplits = 8;  // A cluster's largest portable size.

struct TileShape {
  int rows;  // Of a: 64 for each consumer warpgroup.
  int cols;  // Rows of b.
  bool row_scales = false;

  constexpr int consumer_warps() const { return rows / 16; }
  constexpr int threads() const { return 32 * consumer_warps() + 128; }
  // A warpgroup starts its next product before it scales the last, where registers allow.
  constexpr bool overlaps() const {
    return cols < 128 || (cols == 128 && rows == 128 && !row_scales);
  }
  // A wide tile is multiplied in parts, because both sums and products must fit in registers.
  constexpr int parts() const { return cols > 192 ? 2 : 1; }
  constexpr int blocks_per_sm() const { return rows == 64 ? 2 : 1; }

  // The producer warpgroup gives the registers that it does not need to the consumers.
  constexpr int producer_registers() const {
    return row_scales || rows * scale_batch() > 512 ? 88 : cols >= 192 ? 40 : 56;
  }
  constexpr int consumer_registers() const {
    const int warpgroups = rows / 64, each = 65536 / blocks_per_sm() / threads() / 8 * 8;
    return (each * (warpgroups + 1) - producer_registers()) / warpgroups;
  }

  // Columns that have one scale of b wherever the tile starts.
  constexpr int scale_cols() const { return row_scales ? 1 : std::gcd(cols, kBlockK); }
  constexpr int b_scales() const { return cols / scale_cols(); }

  // The output leaves through shared memory, in boxes this wide.
  constexpr int box_cols() const { return std::gcd(cols, 64); }

  // Blocks of K whose scales travel together. More where a block is quickly multiplied.
  constexpr int scale_batch() const { return rows == 64 || cols < 128 ? 8 : 4; }

  // Wider tiles are for products that fill the GPU without a split of K.
  constexpr bool can_split() const { return cols <= 128; }

  // Shared memory holds the output buffer, the scales, the barriers, the stages' tiles and, if K is
  // split, the partial sums that other blocks send.
  constexpr int staging_bytes() const { return rows * cols * 2; }
  constexpr int scale_slot_bytes() const {
    return 128 + 4 * (scale_batch() * rows + RoundUp(scale_batch() * b_scales(), 32));
  }
  constexpr int barriers_offset() const {
    return staging_bytes() + kScaleSlots * scale_slot_bytes();
  }
  constexpr int tiles_offset() const {
    return RoundUp(barriers_offset() + 16 * (kMaxTileStages + 1), 1024);
  }
  constexpr int tile_bytes() const { return (rows + cols) * kBlockK; }
  // For the host only: nvcc gets std::gcd wrong where it is left to run on the device.
  constexpr int shared_bytes(int stages, int splits) const {
    const int inbox = CeilDiv(consumer_warps(), splits) * (splits - 1) * 16 * cols * 4;
    return tiles_offset() + stages * tile_bytes() + inbox;
  }
};

const char* TileRefusal(TileShape shape, const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> TileSchedules(TileShape shape, const Problem& problem,
                                    const DeviceFacts& device);

}  // namespace warpkiln::fp8_gemm
