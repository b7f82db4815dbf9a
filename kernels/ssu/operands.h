// A validated call as the kernels see it.
//
// A "row" is the dstate values of one (head, dim) pair. Rows are independent of each other, and
// are numbered through the heads of a sequence: row = head * dim + channel.
#pragma once

#include <cstdint>

#include "kernels/common/divisor.h"
#include "kernels/common/strided.h"

namespace warpkiln::ssu {

inline constexpr int kMaxDstate = 16384;

// A tensor that is read or written four values at a time, along its last axis.
template <int kRank>
struct Quads : Strided<kRank> {
  Quads() = default;
  Quads(const Strided<kRank>& tensor)
      : Strided<kRank>(tensor), packed(tensor.RowsAlignedTo(4 * SizeOf(tensor.dtype))) {}

  bool packed = false;  // One access moves all four.
};

struct Operands {
  uint32_t sequences;
  uint32_t tokens;  // Of each sequence, or of all of them with cu_seqlens.
  uint32_t slots;
  uint32_t dstate;
  uint32_t group_rows;  // The rows that share one B and C.
  Divisor groups;
  Divisor dim;
  int pad_slot;  // -1 unless it is in range.
  bool softplus;
  bool update_state;
  bool decay_per_head;  // A, dt and dt_bias have stride 0 within a head, as in Mamba-2.
  bool offsets_rise;    // cu_seqlens is known to.

  Strided<2> source;       // (sequence, column)
  Strided<4> state;        // (slot, head, channel, dstate)
  Quads<4> x, dt, z, out;  // (sequence, token, head, channel)
  Quads<4> b, c;           // (sequence, token, group, dstate)
  Quads<3> a;              // (head, channel, dstate)
  Quads<2> d, dt_bias;     // (head, channel)

  Strided<1> cu_seqlens, accepted, seed;
  Strided<2> destination, parents;  // (sequence, token)
  uint32_t source_columns, parent_columns;
  uint32_t destination_columns;  // 0 if only the final state is stored.
  Strided<3> scale;              // (slot, head, channel)

  // The intermediate states.
  Strided<5> history;        // (entry, token, head, channel, dstate)
  Strided<4> history_scale;  // (entry, token, head, channel)
  Strided<1> history_index;
  uint32_t history_entries, history_steps;
};

}  // namespace warpkiln::ssu
