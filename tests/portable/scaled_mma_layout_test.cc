// The layout that the block-scaled MMA's model uses is that of CUTLASS's atom, which has run on the
// hardware. A CuTe layout maps (lane, index) to a column-major position.
#include "kernels/device/sm120/scaled_mma_layout.h"

#include <cstdio>
#include <cute/tensor.hpp>
// It needs tensor.hpp first.
#include <cute/atom/mma_traits_sm120.hpp>

using namespace warpkiln::sm120;
using ByteAtom = cute::MMA_Traits<cute::SM120::BLOCKSCALED::SM120_16x8x32_TN_VS<
    cutlass::float_e2m1_t, cutlass::float_e4m3_t, float, cutlass::float_ue8m0_t, 32>>;
template <class Scale, int kBlock>
using PackedAtom = cute::MMA_Traits<cute::SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<
    cutlass::float_e2m1_t, cutlass::float_e2m1_t, float, Scale, kBlock>>;

// `packing` values share a byte.
template <class Atom>
int CountFailures(int packing) {
  int failures = 0;
  const auto expect = [&](const char* operand, int got, int expected) {
    if (got == expected) return;
    std::printf("%s: CUTLASS has position %d where we have %d\n", operand, got, expected);
    ++failures;
  };
  for (int k = 0; k < 32 * packing; ++k) {
    for (int row = 0; row < 16; ++row) {
      const auto [lane, index] = HolderOfA(row, k / packing);
      expect("a", typename Atom::ALayout{}(lane, index * packing + k % packing), row + 16 * k);
      expect("a's scale", typename Atom::SFALayout{}(LaneOfAScale(row), k), row + 16 * k);
    }
    for (int col = 0; col < 8; ++col) {
      const auto [lane, index] = HolderOfB(col, k / packing);
      expect("b", typename Atom::BLayout{}(lane, index * packing + k % packing), col + 8 * k);
      expect("b's scale", typename Atom::SFBLayout{}(LaneOfBScale(col), k), col + 8 * k);
    }
  }
  for (int i = 0; i < 128; ++i) {
    const Holder sum{i / 4, i % 4};
    expect("sums", typename Atom::CLayout{}(sum.lane, sum.index),
           RowOfSum(sum) + 16 * ColOfSum(sum));
  }
  return failures;
}

int main() {
  return CountFailures<ByteAtom>(1) || CountFailures<PackedAtom<cutlass::float_ue8m0_t, 32>>(2) ||
         CountFailures<PackedAtom<cutlass::float_ue4m3_t, 16>>(2);
}
