// What a 16-bit GEMM kernel is told, and what it tells the planner. Nothing here names a vendor.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::gemm {

// A stack is aligned if its rows are contiguous, and each starts at a multiple of this many bytes.
// A row may still end anywhere.
inline constexpr int kAlignment = 16;

inline bool IsAligned(const MatrixStack& stack) {
  return stack.first.RowsAlignedTo(kAlignment) &&
         stack.layer_stride * SizeOf(stack.first.dtype) % kAlignment == 0;
}

// batch, m and n are positive, and k may be 0.
struct Problem {
  int batch, m, n, k;
  DType dtype;  // Of a and b.
  DType out_dtype;
  bool a_is_aligned;
  bool b_is_aligned;
  bool b_is_kn;  // In memory, b runs along N and not along K, whatever trans_b says.
  bool has_acc;
  bool unused[2] = {};
};

// What a kernel needs of a and b. The op copies one that falls short into the workspace.
enum class Needs : uint8_t {
  kNothing,
  kAligned,    // b keeps its direction.
  kAlignedNk,  // b runs along K too.
};

// Each kernel family reads the fields that it sets.
struct Schedule {
  float cost_us = 0;  // Without those copies.
  Needs needs = Needs::kNothing;
  int blocks = 0;
  int stages = 0;
  int tile_cols = 0;  // Columns of out for each block.
  int splits = 1;     // Blocks that share an output tile, each taking a part of K.
  int pair_m = 1;     // 2 where neighbours along M share each load of b.
  size_t scratch_bytes = 0;

  bool operator==(const Schedule&) const = default;
  std::string Label() const {
    return Concat("cols=", tile_cols, ",splits=", splits, ",stages=", stages, ",pair=", pair_m,
                  ",blocks=", blocks);
  }
};

// Each stack has `batch` layers. Any stride of an input may be 0, as is that of a single row.
struct Operands {
  int batch, m, n, k;
  MatrixStack a;    // (M, K).
  MatrixStack b;    // (K, N) if b_is_kn, and otherwise (N, K).
  MatrixStack acc;  // (M, N), with null data if there is none. It may be out.
  MatrixStack out;  // (M, N), with any strides.
  bool b_is_kn;
  void* scratch;  // The schedule's scratch_bytes, with any contents.
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;
using Plan = warpkiln::Plan<Variant>;

}  // namespace warpkiln::gemm
