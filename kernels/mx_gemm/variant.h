// What a Microscaling GEMM kernel is told, and what it tells the planner.
#pragma once

#include <string>

#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/matmul/row_tiles.h"
#include "kernels/quantize/mx_layout.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::mx_gemm {

struct Problem {
  int m, n, k;
  int experts;         // 0 for a dense product.
  int max_group_rows;  // M for a dense product.
  MxFormat format;     // Of b.
  bool b_suits_tma;
  bool a_is_float16;
  bool a_is_mx;
  MxFormat a_format;     // If it is.
  bool b_aligned_to_32;  // Each row starts at a multiple of 32 bytes.
  bool unused[2] = {};

  // The bfloat16 matrices whose sum is `a`.
  constexpr int planes() const { return a_is_float16 ? 2 : 1; }
  int max_row_tiles(int height) const {
    return MaxRowTiles(m, std::max(experts, 1), max_group_rows, height);
  }
};

struct Schedule {
  float cost_us = 0;
  int tile_rows = 0;    // Rows of a for each tile.
  int weight_rows = 0;  // Rows of b for each tile.
  int splits = 1;       // Blocks that share a tile, each taking a part of K.
  int teams = 1;        // Sets of warpgroups that share a block's part of K.
  int stages = 0;
  int blocks = 0;
  bool takes_mx_a = false;  // The kernel takes the codes and scales of `a`, not bfloat16.

  std::string Label() const {
    return Concat("tokens=", tile_rows, ",rows=", weight_rows, ",splits=", splits, ",teams=", teams,
                  ",stages=", stages, ",blocks=", blocks);
  }
};

struct Operands {
  Problem problem;
  RowTiles row_tiles;
  // bfloat16 with aligned rows, and a layer for each plane. With `takes_mx_a`, codes in rows that
  // are aligned to 16 bytes, or to 32 for e2m1.
  MatrixStack a;
  Matrix a_scale;          // Bytes, only with `takes_mx_a`.
  MatrixStack b, b_scale;  // Bytes, with a layer for each expert.
  Matrix bias;             // A row for each expert.
  Matrix acc, out;         // Scales, bias and acc have null data if they are absent.
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;
using Plan = warpkiln::Plan<Variant>;

}  // namespace warpkiln::mx_gemm
