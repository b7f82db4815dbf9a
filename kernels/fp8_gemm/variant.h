// What an FP8 GEMM kernel is told, and what it tells the planner.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::fp8_gemm {

inline constexpr int kBlockK = 128;

struct Problem {
  int m, n, k;
  bool a_is_16bit;
  bool a_suits_tma;  // Otherwise a copy or a quantised copy is made that does.
  bool b_suits_tma;
  bool b_has_row_scales;
  bool out_suits_tma;  // 16 bits wide, with aligned rows.
  bool batch_invariant;
  bool unused[2] = {};

  int k_blocks() const { return CeilDiv(k, kBlockK); }
};

// Each kernel family reads the fields that it sets.
struct Schedule {
  float cost_us = 0;
  bool quantizes_a = false;  // The kernel takes 16-bit activations as they are.
  int blocks = 0;
  int stages = 0;
  int weight_rows = 0;  // Rows of b for each block.
  int splits = 1;       // Blocks that share an output tile, each taking a part of K.
  int pair_m = 1;       // 2 where neighbours along M share each load of b.
  int pair_n = 1;       // 2 where neighbours along N share each load of a.
  int flags = 0;

  std::string Label() const {
    return Concat("rows=", weight_rows, ",splits=", splits, ",stages=", stages, ",pair=", pair_m,
                  "x", pair_n, ",blocks=", blocks, ",flags=", flags);
  }
};

struct Operands {
  int m, n, k, k_blocks;
  Matrix a, b, a_scale, b_scale, out;
  Matrix bias;        // One row, with null data if there is none.
  int b_scale_shift;  // Row i of b uses scale row i >> b_scale_shift.
  // The kernel just before this one wrote neither b nor b_scale, so loading them need not wait.
  bool weights_settled;
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;
using Plan = warpkiln::Plan<Variant>;

}  // namespace warpkiln::fp8_gemm
