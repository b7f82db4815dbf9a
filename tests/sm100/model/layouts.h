// Where the hardware looks for things, by the PTX ISA. layouts_test.cc holds these to CUTLASS's.
#pragma once

#include <cstdint>

namespace model {

// Bits 7 and up of a shared-memory address permute the 16-byte pieces of a row of `width` bytes.
constexpr uint32_t Swizzled(uint32_t address, int width) {
  return address ^ address / 128 % (width / 16) * 16;
}

// Byte `byte` of a row of a matrix whose rows have `width` bytes, and come in groups of 8.
constexpr uint32_t MatrixByte(uint32_t start, int width, int group_bytes, int row, int byte) {
  return Swizzled(start + row / 8 * group_bytes + row % 8 * width + byte, width);
}

// Value k of a row of a 16-bit matrix that is stored K by rows, in swizzled pieces of 8 x 64.
constexpr uint32_t TransposedByte(uint32_t start, int leading_bytes, int group_bytes, int row,
                                  int k) {
  return MatrixByte(start + row / 64 * leading_bytes, 128, group_bytes, k, row % 64 * 2);
}

// Which block of a pair holds row `index` of an operand, or of the sums, and as which of its rows.
struct Share {
  int block, row;
};
constexpr Share ShareOf(int index, int rows, int blocks) {
  return {index / (rows / blocks), index % (rows / blocks)};
}

// The cell with the scales of a row, in the copy of them that `quarter` of the lanes has.
constexpr uint32_t ScaleCell(int row, int quarter) {
  return (32 * quarter + row % 32) << 16 | row / 32;
}

// The byte with e2m1 value `index` of a row. Padding follows every 16 values, and is as large.
constexpr int E2M1Byte(int index, bool padded) {
  return padded ? index / 16 * 16 + index % 16 / 2 : index / 2;
}

}  // namespace model
