// The loop that multiplies 16-bit stages, in both Hopper kernels. A stage has its rows of a first.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/gemm/sm90/stream_shape.h"
#include "kernels/matmul/sm90/ring.cuh"

namespace warpkiln::matmul::halves {

// These are immediates of wgmma, so a kernel holds a loop for each of their values.
struct Encoding {
  Encoding(const Operands& op, const Schedule&)
      : is_bfloat16(op.b_format.codes == DType::kBFloat16), b_is_kn(op.b_is_kn) {}

  bool is_bfloat16, b_is_kn;
};

using Major = cute::SM90::GMMA::Major;

template <class T, int kCols, Major kLeft, Major kRight>
struct Atom;

#define WARPKILN_ATOMS(N)                                                   \
  template <Major kLeft, Major kRight>                                      \
  struct Atom<__nv_bfloat16, N, kLeft, kRight>                              \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32BF16BF16_SS<kLeft, kRight> {}; \
  template <Major kLeft, Major kRight>                                      \
  struct Atom<__half, N, kLeft, kRight>                                     \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32F16F16_SS<kLeft, kRight> {};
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

// The descriptor of an operand's 16 values of K that start at `k`.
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
    for (int k = 0; k < kStep; k += 16) {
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

// If kSwapped, b fills the product's 64 rows and a its columns.
template <bool kSwapped, bool kTakesKn, int N, class Release, class Meanwhile>
__device__ __forceinline__ void Multiply(const Encoding& encoding, Ring& ring, int stage_bytes,
                                         sm90::TileDescriptor a, sm90::TileDescriptor b, int steps,
                                         float (&sum)[N], Release release, Meanwhile meanwhile) {
  const auto run = [&]<class T, Major kB>() {
    if constexpr (kSwapped) {
      MultiplyAs<T, kB, Major::K, false>(ring, stage_bytes, b, a, steps, sum, release, meanwhile);
    } else {
      MultiplyAs<T, Major::K, kB, true>(ring, stage_bytes, a, b, steps, sum, release, meanwhile);
    }
  };
  __builtin_assume(steps > 0);
  const bool kn = kTakesKn && encoding.b_is_kn;
  if (encoding.is_bfloat16) {
    kn ? run.template operator()<__nv_bfloat16, Major::MN>()
       : run.template operator()<__nv_bfloat16, Major::K>();
  } else {
    kn ? run.template operator()<__half, Major::MN>() : run.template operator()<__half, Major::K>();
  }
}

}  // namespace warpkiln::matmul::halves
