// The geometry of a tile kernel, which both the kernel and its planner need.
#pragma once

#include <numeric>

#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

struct TileShape {
  int rows;  // Of a: 64 for each consumer warpgroup.
  int cols;  // Rows of b.
  // A warpgroup starts its next product before it scales the last, at a cost in registers.
  bool overlaps;
  bool row_scales = false;

  constexpr int consumer_warps() const { return rows / 16; }
  // A wide tile is multiplied in parts, because both sums and products must fit in registers.
  constexpr int parts() const { return cols > (overlaps ? 128 : 192) ? 2 : 1; }
  constexpr int registers() const {
    return cols / 2 + cols / 2 / parts() * (overlaps ? 2 : 1) + (row_scales ? 64 : 30);
  }
  // Beyond 168, consumers need the producers' registers, and those must be a whole warpgroup.
  constexpr bool trades_registers() const { return rows > 64 && registers() > 150; }
  constexpr int threads() const { return 32 * consumer_warps() + (trades_registers() ? 128 : 64); }
  constexpr int blocks_per_sm() const { return registers() <= (rows > 64 ? 96 : 168) ? 2 : 1; }

  // Columns that have one scale of b wherever the tile starts.
  constexpr int scale_cols() const { return row_scales ? 1 : std::gcd(cols, kBlockK); }
  constexpr int b_scales() const { return cols / scale_cols(); }

  // The output leaves through a buffer of staged_cols(), in boxes of box_cols().
  constexpr int staged_cols() const { return cols > 192 ? 128 : cols; }
  constexpr int box_cols() const { return std::gcd(cols, 64); }

  // Shared memory holds the output buffer, then the stages' tiles, then their scales and barriers.
  constexpr int staging_bytes() const { return rows * staged_cols() * 2; }
  constexpr int tile_bytes() const { return (rows + cols) * kBlockK; }
  constexpr int control_bytes() const { return 4 * (rows + RoundUp(b_scales(), 4)) + 16; }
  constexpr int shared_bytes(int stages) const {
    return staging_bytes() + stages * (tile_bytes() + control_bytes());
  }
};

const char* TileRefusal(TileShape shape, const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> TileSchedules(TileShape shape, const Problem& problem,
                                    const DeviceFacts& device);

}  // namespace warpkiln::fp8_gemm
