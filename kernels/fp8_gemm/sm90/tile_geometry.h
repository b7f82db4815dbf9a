// What an FP8 tile adds to the geometry of a tile kernel: its scales and its products.
#pragma once

#include <numeric>

#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul::fp8 {

inline constexpr int kScaleSlots = 2;

struct TileGeometry {
  int rows, cols;
  bool gated = false, row_scales = false, requantizes = false;

  // A warpgroup starts its next product before it scales the last, where registers allow.
  constexpr bool overlaps() const {
    return cols < 128 || (cols == 128 && rows == 128 && !row_scales);
  }
  // A wide tile is multiplied in parts, because both sums and products must fit in registers.
  constexpr int parts() const { return cols > 192 ? 2 : 1; }
  constexpr int producer_registers() const {
    return row_scales || rows * scale_batch() > 512 ? 88 : cols >= 192 ? 40 : 56;
  }

  // Columns of the result that have one scale of b wherever the tile starts. With a gate they have
  // one for their gate rows, and then one for their up rows.
  constexpr int scale_cols() const {
    return row_scales ? 1 : std::gcd(gated ? cols / 2 : cols, kBlockK);
  }
  constexpr int b_scales() const { return cols / scale_cols(); }

  // Blocks of K whose scales travel together. More where a block is quickly multiplied.
  constexpr int scale_batch() const { return rows == 64 || cols <= 96 ? 8 : 4; }
  constexpr int scale_slot_bytes() const {
    return 128 + 4 * (scale_batch() * rows + RoundUp(scale_batch() * b_scales(), 32));
  }

  constexpr TileShape shape() const {
    return {.rows = rows,
            .cols = cols,
            .gated = gated,
            .requantizes = requantizes,
            .overlaps = overlaps(),
            .own_bytes = kScaleSlots * scale_slot_bytes(),
            .unrolled = scale_batch()};
  }
};

Variant Fp8TileVariant(TileGeometry geometry, LaunchFunction launch);

}  // namespace warpkiln::matmul::fp8
