// Where the block-scaled mma.sync finds each element of its operands, as the PTX ISA describes it.
// The instruction's model reads through these, and a test compares them with CUTLASS's atom.
#pragma once

namespace warpkiln::sm120 {

// `index` counts a lane's bytes of an operand, four to a register, or its sums.
struct Holder {
  int lane, index;
};

constexpr Holder HolderOfA(int row, int k) {
  return {row % 8 * 4 + k % 16 / 4, (k / 16 * 2 + row / 8) * 4 + k % 4};
}
constexpr Holder HolderOfB(int col, int k) { return {col * 4 + k % 16 / 4, k / 16 * 4 + k % 4}; }
// Packed e2m1 value k is nibble k % 2 of the byte that these give for k / 2.

constexpr int LaneOfAScale(int row) { return row % 8 * 4 + row / 8; }
constexpr int LaneOfBScale(int col) { return col * 4; }

constexpr int RowOfSum(Holder sum) { return sum.lane / 4 + sum.index / 2 * 8; }
constexpr int ColOfSum(Holder sum) { return sum.lane % 4 * 2 + sum.index % 2; }

}  // namespace warpkiln::sm120
