// Warpgroup products of bfloat16 whose 64-row operand is in registers.
#pragma once

#include "kernels/device/sm90/wgmma.cuh"

namespace warpkiln::sm90 {

// A warp's 16 x 16 values. Thread t holds columns 2(t%4) and the next of row t/4, then of the row 8
// below it, then the same 8 columns further.
using Fragment = uint32_t[4];

namespace internal {

template <int kCols>
struct Bf16Atom;

#define WARPKILN_BF16_ATOM(N)                                                        \
  template <>                                                                        \
  struct Bf16Atom<N>                                                                 \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32BF16BF16_RS<cute::SM90::GMMA::Major::K, \
                                                         cute::SM90::GMMA::Major::K> {};
WARPKILN_BF16_ATOM(8)
WARPKILN_BF16_ATOM(16)
WARPKILN_BF16_ATOM(32)
WARPKILN_BF16_ATOM(64)
WARPKILN_BF16_ATOM(128)
WARPKILN_BF16_ATOM(144)
WARPKILN_BF16_ATOM(192)
WARPKILN_BF16_ATOM(256)
#undef WARPKILN_BF16_ATOM

}  // namespace internal

// Starts sum += a * (b[0] + b[1] + ...)^T over 16 * kSteps values of K, as one group of
// asynchronous work. The kTerms matrices are `term_bytes` apart.
template <int kTerms, int kSteps, int N>
__device__ __forceinline__ void StartBf16Product(Fragment (&a)[kSteps], TileDescriptor b,
                                                 int term_bytes, float (&sum)[N]) {
#pragma unroll
  for (Fragment& fragment : a) {
#pragma unroll
    for (uint32_t& pair : fragment) cute::warpgroup_fence_operand(pair);
  }
  PinRegisters(sum);
  cute::warpgroup_arrive();
#pragma unroll
  for (int i = 0; i < kTerms * kSteps; ++i) {
    // The terms take turns, so the order of a sum does not depend on kSteps.
    const Fragment& f = a[i / kTerms];
    const uint64_t bits = (b + (i % kTerms * term_bytes + i / kTerms * 32)).bits();
    [&]<int... I>(std::integer_sequence<int, I...>) {
      internal::Bf16Atom<2 * N>::fma(f[0], f[1], f[2], f[3], bits, sum[I]...);
    }(std::make_integer_sequence<int, N>{});
  }
  cute::warpgroup_commit_batch();
}

}  // namespace warpkiln::sm90
