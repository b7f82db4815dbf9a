// How the mma.sync pipeline divides the work.
#pragma once

#include "kernels/device/sm80/mma.cuh"
#include "kernels/matmul/sm80/shape.h"

namespace warpkiln::sm80 {

// A Shape as a type, since nvcc cannot take a struct as a kernel's template argument.
template <int kTileTokens, int kTileRows, int kTokensOfWarp, int kRowsOfWarp, int kMaxTeams>
struct Tile {
  static constexpr int kWarpTokens = kTokensOfWarp, kWarpRows = kRowsOfWarp;
  static constexpr int kDown = kWarpRows / kMmaRows, kAcross = kWarpTokens / kMmaCols;  // MMAs.
  using Sums = float[kDown][kAcross][4];

  static constexpr Shape shape() {
    return {kTileTokens, kTileRows, kWarpTokens, kWarpRows, kMaxTeams};
  }
};

using StreamingTile = Tile<16, 32, 16, 32, 16>;
using MediumTile = Tile<64, 64, 32, 32, 2>;
// For the native 8-bit MMAs, whose steps need registers for more than the sums.
using ByteTile = Tile<128, 128, 32, 64, 1>;

// A block's tile, and a warp's part of it.
struct Place {
  int item, expert;  // One of the two is 0.
  int first_token, tokens;
  int first_row, rows;
  int warp_token, warp_row;  // Within the tile.
};

// The shared addresses of a step's operands.
struct Stage {
  uint32_t weights, tokens;
};

__device__ __forceinline__ int Lane() { return threadIdx.x % 32; }

}  // namespace warpkiln::sm80
