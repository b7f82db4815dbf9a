// How tcgen05 products are told about their operands. All have 128 rows for each block, and float32
// sums.
#pragma once

#include <cstdint>

namespace warpkiln::sm100 {

// A matrix in shared memory, whose groups of 8 rows follow each other.
class SharedMatrix {
 public:
  // Rows of 128 bytes as TMA swizzles them, from a multiple of 1024 bytes on.
  static constexpr SharedMatrix Swizzled(uint32_t address) {
    // Swizzled rows have no leading offset, and the ISA takes its field to be 1.
    return {Start(address) | 1 << 16, Layout(8 * 128) | 2 << 29};
  }

  // 128 rows of 16-bit values, stored K by rows: two swizzled boxes of 64 x 64.
  static constexpr SharedMatrix Transposed(uint32_t address) {
    return {Start(address) | 64 * 128 >> 4 << 16, Layout(8 * 128) | 2 << 29};
  }

  // 32 rows of 16 bytes: the scales of 128 rows, in the order of ScaleRowAt.
  static constexpr SharedMatrix Scales(uint32_t address) {
    return {Start(address), Layout(8 * 16)};
  }

  // Part `step` of the four that a row has. One product takes 32 bytes of it.
  constexpr SharedMatrix Step(int step) const { return {low_ + step * (32 >> 4), high_}; }

  // The same for a transposed matrix, of which one product takes 16 rows of each box.
  constexpr SharedMatrix StepDown(int step) const { return {low_ + step * (16 * 128 >> 4), high_}; }

  constexpr uint64_t bits() const { return uint64_t{high_} << 32 | low_; }

 private:
  constexpr SharedMatrix(uint32_t low, uint32_t high) : low_(low), high_(high) {}

  static constexpr uint32_t Start(uint32_t address) { return (address & 0x3ffff) >> 4; }
  static constexpr uint32_t Layout(uint32_t group_bytes) { return group_bytes >> 4 | 1 << 14; }

  // Two words, because ptxas 13.0 gives 64-bit steps other registers from one run to the next.
  uint32_t low_, high_;
};

// The row whose four scales are word `position` of 128 in shared memory. The copy to tensor
// memory then puts row r in lane r % 32 of every quarter, and column r / 32.
constexpr int ScaleRowAt(int position) { return position / 4 + position % 4 * 32; }

// An operand's format, by its number in the kinds f8f6f4 and mxf8f6f4. There an e2m1 operand has 8
// bytes of padding after every 16 values.
enum class NarrowFormat : uint8_t { kE4M3 = 0, kE5M2 = 1, kE2M1 = 5 };

// Instruction descriptors. `n` is the second operand's rows: a multiple of 16, up to 256.
namespace instruction {

constexpr uint32_t Common(uint32_t a_format, uint32_t b_format, uint32_t n, uint32_t m = 128) {
  return a_format << 7 | b_format << 10 | n >> 3 << 17 | m >> 4 << 24;
}
inline constexpr uint32_t kFloat32Sums = 1 << 4, kTransposedA = 1 << 15, kE8M0Scales = 1 << 23;

constexpr uint32_t E4M3(int n) { return Common(0, 0, n) | kFloat32Sums; }
constexpr uint32_t Halves(bool bfloat16, bool transposed_a, int blocks, int n) {
  return Common(bfloat16, bfloat16, n, 128 * blocks) | kFloat32Sums | transposed_a * kTransposedA;
}
constexpr uint32_t BFloat16(int n) { return Halves(true, false, 1, n); }
constexpr uint32_t Nvfp4(int n) { return Common(1, 1, n); }
constexpr uint32_t MxF8F4(NarrowFormat a, NarrowFormat b, int n) {
  return Common(uint32_t(a), uint32_t(b), n) | kE8M0Scales;
}
constexpr uint32_t MxF4(int n) { return Common(1, 1, n) | kE8M0Scales; }

// For the last two: both operands' scales start at this byte of their cells.
constexpr uint32_t ScaleByte(uint32_t byte) { return byte << 4 | byte << 29; }

}  // namespace instruction
}  // namespace warpkiln::sm100
