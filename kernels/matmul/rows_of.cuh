#pragma once

#include "kernels/matmul/row_tiles.h"

namespace warpkiln {

// tiles[i], for kernels that AMD's GPUs run. There, the references that std::min takes in that
// operator would cost scratch memory.
__device__ __forceinline__ RowTile RowsOf(const RowTiles& tiles, int i) {
#ifndef __CUDACC__
  if (!tiles.list) return {0, i * tiles.height, min((i + 1) * tiles.height, tiles.rows)};
#endif
  return tiles[i];
}

}  // namespace warpkiln
