// The loop that multiplies stages whose whole sum stays in the tensor cores.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/matmul/sm90/ring.cuh"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul {

using Major = cute::SM90::GMMA::Major;

template <class T, int kCols, Major kLeft, Major kRight>
struct Atom;

#define WARPKILN_ATOMS(N)                                                   \
  template <Major kLeft, Major kRight>                                      \
  struct Atom<__nv_bfloat16, N, kLeft, kRight>                              \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32BF16BF16_SS<kLeft, kRight> {}; \
  template <Major kLeft, Major kRight>                                      \
  struct Atom<__half, N, kLeft, kRight>                                     \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32F16F16_SS<kLeft, kRight> {};   \
  template <>                                                               \
  struct Atom<__nv_fp8_e4m3, N, Major::K, Major::K>                         \
      : cute::SM90::GMMA::MMA_64x##N##x32_F32E4M3E4M3_SS_TN<> {};
WARPKILN_ATOMS(16)
WARPKILN_ATOMS(32)
WARPKILN_ATOMS(64)
WARPKILN_ATOMS(96)
WARPKILN_ATOMS(128)
WARPKILN_ATOMS(144)
WARPKILN_ATOMS(176)
WARPKILN_ATOMS(192)
WARPKILN_ATOMS(240)
WARPKILN_ATOMS(256)
#undef WARPKILN_ATOMS

// The descriptor of an operand's 32 bytes of K that start `k` pairs of bytes in.
template <Major kMajor>
__device__ __forceinline__ uint64_t Describe(sm90::TileDescriptor tile, int k) {
  constexpr uint64_t kBoxStride = uint64_t{kKnBox * kRowBytes / 16} << 16;
  return kMajor == Major::K ? (tile + 2 * k).bits() : (tile + k * kRowBytes).bits() | kBoxStride;
}

// sum = left * right^T over the ring's next `steps` stages, where the descriptors are those of the
// first stage. kOverlaps starts each product before the last has ended, and so frees stages later.
template <class T, Major kLeft, Major kRight, bool kOverlaps, int N, class Release, class Meanwhile>
__device__ __forceinline__ void MultiplyAs(Ring& ring, int stage_bytes, sm90::TileDescriptor left,
                                           sm90::TileDescriptor right, int steps, float (&sum)[N],
                                           Release release, Meanwhile meanwhile) {
  using cute::SM90::GMMA::ScaleOut;
  int previous = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.Advance()) {
    const int offset = ring.stage() * stage_bytes;
    ring.AwaitFull();
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kRowBytes / 2; k += 16) {
      [&]<int... I>(std::integer_sequence<int, I...>) {
        Atom<T, 2 * N, kLeft, kRight>::fma(Describe<kLeft>(left + offset, k),
                                           Describe<kRight>(right + offset, k), sum[I]...,
                                           k || step ? ScaleOut::One : ScaleOut::Zero);
      }(std::make_integer_sequence<int, N>{});
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<kOverlaps>();
    if (!kOverlaps || step) release(kOverlaps ? previous : ring.stage());
    previous = ring.stage();
    meanwhile();
  }
  sm90::AwaitProduct(sum);
  if (kOverlaps) release(previous);
}

}  // namespace warpkiln::matmul
