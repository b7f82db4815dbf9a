// The two tiles of AMD's matrix products, which differ only in height. Nothing has been timed on
// these GPUs, so they are chosen to fit the smallest LDS.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::amd {

using matmul::Operands, matmul::Problem, matmul::Schedule;

inline constexpr int kTileRows = 64, kTileCols = 128, kTileThreads = 256;
inline constexpr int kSmallTileRows = 16;  // For small M. Only this tile splits K.

constexpr int StagesOf(int gfx) { return gfx == 1250 ? 3 : 2; }

constexpr int64_t TilesOf(const Problem& problem, int tile_rows) {
  return int64_t{problem.batch} * problem.max_row_tiles(tile_rows) * CeilDiv(problem.n, kTileCols);
}

}  // namespace warpkiln::amd
