// The geometry of a tile kernel, which both the kernel and its planner need.
#pragma once

#include <numeric>

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

inline constexpr int kScaleSlots = 2;

struct TileShape {
  int rows;  // Of a: 64 for each consumer warpgroup.
  int cols;  // Rows of b.
  bool row_scales = false;

  constexpr int consumer_warps() const { return rows / 16; }
  constexpr int threads() const { return 32 * consumer_warps() + 128; }
  // A warpgroup starts its next product before it scales the last. Wider tiles gain nothing by it.
  constexpr bool overlaps() const { return cols < 128; }
  // A wide tile is multiplied in parts, because both sums and products must fit in registers.
  constexpr int parts() const { return cols > 192 ? 2 : 1; }
  constexpr int blocks_per_sm() const { return rows == 64 ? 2 : 1; }

  // The producer warpgroup gives the registers that it does not need to the consumers.
  constexpr int producer_registers() const { return row_scales ? 88 : 56; }
  constexpr int consumer_registers() const {
    const int warpgroups = rows / 64, each = 65536 / blocks_per_sm() / threads() / 8 * 8;
    return (each * (warpgroups + 1) - producer_registers()) / warpgroups;
  }

  // Columns that have one scale of b wherever the tile starts.
  constexpr int scale_cols() const { return row_scales ? 1 : std::gcd(cols, kBlockK); }
  constexpr int b_scales() const { return cols / scale_cols(); }

  // The output leaves through a buffer of staged_cols(), in boxes of box_cols().
  constexpr int staged_cols() const { return cols > 192 ? 128 : cols; }
  constexpr int box_cols() const { return std::gcd(cols, 64); }

  // Blocks of K whose scales travel together. The widest tile has no room for more.
  constexpr int scale_batch() const { return rows == 64 ? 8 : cols < 256 ? 4 : 2; }

  // Shared memory holds the output buffer, the stages' tiles, the scales and the stages' barriers.
  constexpr int staging_bytes() const { return rows * staged_cols() * 2; }
  constexpr int tile_bytes() const { return (rows + cols) * kBlockK; }
  constexpr int scale_slot_bytes() const {
    return 16 + 4 * (scale_batch() * rows + 32 + RoundUp(scale_batch() * b_scales(), 32));
  }
  constexpr int shared_bytes(int stages) const {
    return staging_bytes() + kScaleSlots * scale_slot_bytes() + stages * (tile_bytes() + 16);
  }
};

const char* TileRefusal(TileShape shape, const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> TileSchedules(TileShape shape, const Problem& problem,
                                    const DeviceFacts& device);

}  // namespace warpkiln::fp8_gemm
