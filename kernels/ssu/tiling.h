// How rows are dealt to blocks, and how a block lays out its shared memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/common/math.h"
#include "kernels/ssu/operands.h"

namespace warpkiln::ssu {

// The rows of one block: neighbours in one sequence, which share B and C.
struct Tile {
  uint32_t sequence, group, first_row, rows;
};

class Tiling {
 public:
  Tiling(const Operands& op, uint32_t tile_rows)
      : tile_rows_(tile_rows), tiles_(CeilDiv(op.group_rows, tile_rows)) {}

  uint32_t Blocks(const Operands& op) const {
    return op.sequences * op.groups.value() * tiles_.value();
  }

  constexpr Tile Locate(const Operands& op, uint32_t block) const {
    const auto [outer, tile] = tiles_.Divide(block);
    const auto [sequence, group] = op.groups.Divide(outer);
    const uint32_t skipped = tile * tile_rows_;
    const uint32_t left = op.group_rows - skipped;
    return {sequence, group, group * op.group_rows + skipped,
            left < tile_rows_ ? left : tile_rows_};
  }

 private:
  uint32_t tile_rows_;
  Divisor tiles_;  // Of a group.
};

// A thread holds this many values of a row, so a row takes dstate / 8 threads, its "lanes",
// rounded up to a power of two.
inline constexpr int kLaneColumns = 8;
inline constexpr int kMaxTiledDstate = 32 * kLaneColumns;

constexpr int LanesPerRow(int dstate) {
  return std::bit_ceil(unsigned(CeilDiv(dstate, kLaneColumns)));
}

// What a block keeps in shared memory for each of a few tokens; see TokenStage. Offsets are bytes.
struct StageLayout {
  StageLayout() = default;

  // `rows` is a power of two from 4, and each row's output arrives as `partials` sums.
  constexpr StageLayout(int tokens, int rows, int dstate, int partials)
      : tokens(tokens),
        row_quad_bits(std::countr_zero(unsigned(rows / 4))),
        lane_bits(std::countr_zero(unsigned(LanesPerRow(dstate)))),
        partials(partials),
        sum_stride(rows + 4),  // The padding puts the lanes of a row on different banks.
        c(b + 4 * dstate),
        decay(c + 4 * dstate),
        input(decay + 4 * rows),
        skip(input + 4 * rows),
        gate(skip + 4 * rows),
        sums(gate + 4 * rows),
        token_bytes(sums + 4 * partials * sum_stride) {}

  constexpr int bytes() const { return tokens * token_bytes; }

  static constexpr int step = 0, b = 16;
  int tokens, row_quad_bits, lane_bits, partials, sum_stride;
  int c, decay, input, skip, gate, sums, token_bytes;
};

}  // namespace warpkiln::ssu
