// The dense FP8 GEMM for large M, by CUTLASS's block-scaled collective on pairs of blocks.
#pragma once

#include "kernels/common/matrix.h"

namespace warpkiln::matmul::fp8 {

struct Collective {
  static constexpr int kRows = 256, kCols = 128;  // Of a pair's tile.
  static constexpr int kSharedBytes = 227 << 10;  // At most.

  void Launch(Stream stream) const;

  int m, n, k;
  Matrix a, b;              // e4m3, with rows that suit TMA.
  Matrix a_scale, b_scale;  // float32, for blocks of 1 x 128 and 128 x 128, with any strides.
  Matrix out;               // bfloat16, with rows that suit TMA.
};

}  // namespace warpkiln::matmul::fp8
