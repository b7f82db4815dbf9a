// Loads one operand's part of each stage. Each operand has a thread of its own, since a single one
// could not issue both as fast as narrow tiles go.
#pragma once

#include <climits>

#include "kernels/device/grid.cuh"
#include "kernels/matmul/sm90/ring.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul {

struct Feed {
  // A stage has `rows` rows of a, and then those of b.
  static Feed OfA(const Operands& op, int rows, bool admits) {
    rows = std::min(rows, op.max_group_rows);
    return {.rows = rows,
            .box_rows = rows,
            .end = op.experts ? INT_MAX : op.m,
            .has_layers = op.batch > 1,
            .admits = admits};
  }
  // Each of `pair` blocks loads a part of the `cols` rows for both.
  static Feed OfB(const Operands& op, int a_rows, int cols, int pair, bool is_read_once) {
    const bool kn = op.b_is_kn;
    return {.offset = a_rows * kRowBytes,
            .rows = WeightRows(cols, kn),
            .box_rows = (kn ? kKnBox : cols) / pair,
            .end = kn ? INT_MAX : op.n,
            .has_layers = op.b.layers > 1,
            .waits = !op.b_is_constant,
            .is_shared = pair > 1,
            .is_kn = kn,
            .is_paired = op.epilogue.order.is_paired(),
            .is_read_once = is_read_once};
  }

  // `size` is M or N.
  RowMaps Maps(const MatrixStack& stack, int size, const Operands& op) const {
    const TmaBox box{box_rows, kRowBytes / SizeOf(stack.first.dtype), true};
    if (is_kn) return {stack, op.k, size, box, false};
    return {stack, size, op.k, box, end != INT_MAX, is_paired ? op.epilogue.order : RowOrder{}};
  }

  // One thread. Fills the ring's next stages with K from `k` to `end_k`, kDepth at a time, for the
  // tile that starts at row `top` of a or of b. The flags say what this kernel may be handed.
  template <int kDepth, bool kMayBeKn, bool kMayBePaired>
  __device__ __forceinline__ void Load(const RowMaps& maps, Ring& ring, char* stages,
                                       int stage_bytes, int layer, int top, int k,
                                       int end_k) const {
    const int skip = is_shared ? blockIdx.x % 2 * box_rows : 0;
    const int own_rows = RowsInside(top + skip, box_rows, end);
    const int bytes = RowsInside(top, rows, end) * kRowBytes;
    const CUtensorMap& map = maps.For(own_rows, box_rows);
    const auto hint = is_read_once ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL;
    const bool kn = kMayBeKn && is_kn, paired = kMayBePaired && is_paired, shared = is_shared;
    char* const first = stages + offset + skip * kRowBytes;
    layer = has_layers ? layer : 0;
    bool empty = ring.IsEmpty();
    if (waits) AwaitPreviousKernelOnly();
    if (admits) AdmitNextKernel();
#pragma unroll 1
    for (; k < end_k; k += kDepth) {
      sm90::Barrier& full = ring.full();
      char* const to = first + ring.stage() * stage_bytes;
      if (!empty) ring.AwaitEmpty();
      full.arrive_and_expect_tx(bytes);
      ring.Advance();
      empty = ring.IsEmpty();  // Its answer takes as long as the rest of this loop.
      if (kn) {
#pragma unroll 1
        for (int col = 0; col < rows; col += kKnBox) {
          LoadRows(map, false, shared, layer, k + skip, top + col, to + col * kRowBytes, full,
                   hint);
        }
      } else if (own_rows > 0) {
        LoadRows(map, paired, shared, layer, top + skip, k, to, full, hint);
      }
    }
  }

  int offset = 0;      // In a stage.
  int rows, box_rows;  // Of shared memory: in a stage, and in a box.
  int end;             // Of the rows that are loaded.
  bool has_layers;
  bool waits = true, admits = false;  // For the previous kernel; the next one.
  bool is_shared = false, is_kn = false, is_paired = false, is_read_once = false;
};

}  // namespace warpkiln::matmul
