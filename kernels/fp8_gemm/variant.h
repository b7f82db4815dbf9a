// What an FP8 GEMM kernel is told, and what it tells the planner.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/matmul/row_tiles.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::fp8_gemm {

inline constexpr int kBlockK = 128;

struct Problem {
  int m, n, k;
  int experts;         // 0 for a dense product.
  int max_group_rows;  // M for a dense product.
  bool a_is_16bit;
  bool a_suits_tma;  // Otherwise a copy or a quantised copy is made that does.
  bool b_suits_tma;
  bool b_has_row_scales;
  bool batch_invariant;
  bool has_bias;
  bool scales_are_float32;       // Both, as the kernel will see them.
  bool out_is_aligned_bfloat16;  // And TMA can store it.

  int k_blocks() const { return CeilDiv(k, kBlockK); }
};

// Each kernel family reads the fields that it sets.
struct Schedule {
  float cost_us = 0;
  bool quantizes_a = false;  // The kernel takes 16-bit activations as they are.
  int blocks = 0;
  int stages = 0;
  int tile_rows = 1;         // Rows of a for each tile.
  int weight_rows = 0;       // Rows of b for each block.
  int splits = 1;            // Blocks that share an output tile, each taking a part of K.
  int pair_m = 1;            // 2 where neighbours along M share each load of b.
  bool streams_b = false;    // b is read about once, so L2 should not keep it.
  bool leaves_room = false;  // For all blocks of a next kernel like it.
  bool admits_late = false;  // The next kernel starts only as this one ends.
  size_t scratch_bytes = 0;

  bool operator==(const Schedule&) const = default;
  std::string Label() const {
    return Concat("tokens=", tile_rows, ",rows=", weight_rows, ",splits=", splits,
                  ",stages=", stages, ",pair=", pair_m, ",blocks=", blocks);
  }
};

struct Operands {
  int m, n, k, k_blocks;
  int max_group_rows;
  RowTiles row_tiles;
  Matrix a, a_scale, out;
  MatrixStack b, b_scale;  // A layer for each expert.
  Matrix bias;             // A row for each expert, with null data if there is none.
  int b_scale_shift;       // Row i of b uses scale row i >> b_scale_shift.
  bool b_is_constant;      // A kernel may read b before the previous one has ended.
  void* scratch;           // The schedule's scratch_bytes, with any contents.
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;
using Plan = warpkiln::Plan<Variant>;

}  // namespace warpkiln::fp8_gemm
