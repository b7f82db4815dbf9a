// Warpgroup matrix products of 64 rows. Thread t of warp w holds, for each group j of 8 columns,
// accumulators 4j..4j+3: rows 16w + t/4 and 8 below it, columns 8j + 2(t%4) and the next.
#pragma once

#include <cstdint>
#include <utility>

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include "cute/arch/mma_sm90_desc.hpp"
#include "cute/arch/mma_sm90_gmma.hpp"
#include "cute/arch/util.hpp"

namespace warpkiln::sm90 {

inline constexpr int kWarpgroupRows = 64;
inline constexpr int kWarpRows = 16;

// Describes an operand whose rows are 128 bytes along K, swizzled, at a 1024-byte boundary.
class TileDescriptor {
 public:
  __device__ explicit TileDescriptor(const void* shared)
      : address_(cute::cast_smem_ptr_to_uint(shared) % (1 << 18) / 16) {}

  __device__ TileDescriptor operator+(uint32_t bytes) const {
    TileDescriptor moved = *this;
    moved.address_ += bytes / 16;
    return moved;
  }

  // The same, for the whole warp. The compiler keeps it, where it would compute it again each use.
  __device__ TileDescriptor Pinned() const {
    TileDescriptor pinned = *this;
    pinned.address_ = __shfl_sync(~0u, address_, 0);
    return pinned;
  }

  __device__ uint64_t bits() const {
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    constexpr uint64_t kEightRowStride = uint64_t{8 * 128 / 16} << 32;
    return kSwizzle128 | kEightRowStride | address_;
  }

 private:
  uint32_t address_;
};

namespace internal {

template <int kCols>
struct E4m3Atom;

#define WARPKILN_E4M3_ATOM(N) \
  template <>                 \
  struct E4m3Atom<N> : cute::SM90::GMMA::MMA_64x##N##x32_F32E4M3E4M3_SS_TN<> {};
WARPKILN_E4M3_ATOM(8)
WARPKILN_E4M3_ATOM(16)
WARPKILN_E4M3_ATOM(32)
WARPKILN_E4M3_ATOM(48)
WARPKILN_E4M3_ATOM(64)
WARPKILN_E4M3_ATOM(80)
WARPKILN_E4M3_ATOM(96)
WARPKILN_E4M3_ATOM(112)
WARPKILN_E4M3_ATOM(128)
WARPKILN_E4M3_ATOM(144)
WARPKILN_E4M3_ATOM(160)
WARPKILN_E4M3_ATOM(176)
WARPKILN_E4M3_ATOM(192)
#undef WARPKILN_E4M3_ATOM

}  // namespace internal

// Stops the compiler from moving uses of `values` across this point.
template <int N>
__device__ __forceinline__ void PinRegisters(float (&values)[N]) {
#pragma unroll
  for (float& value : values) cute::warpgroup_fence_operand(value);
}

// Starts product = a * b^T over 128 e4m3 values of K, as one group of asynchronous work.
template <int N>
__device__ __forceinline__ void StartE4m3Product(TileDescriptor a, TileDescriptor b,
                                                 float (&product)[N]) {
  using cute::SM90::GMMA::ScaleOut;
  PinRegisters(product);
  cute::warpgroup_arrive();
#pragma unroll
  for (int k = 0; k < 128; k += 32) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
      internal::E4m3Atom<2 * N>::fma((a + k).bits(), (b + k).bits(), product[I]...,
                                     k ? ScaleOut::One : ScaleOut::Zero);
    }(std::make_integer_sequence<int, N>{});
  }
  cute::warpgroup_commit_batch();
}

// Waits until at most kPending groups are unfinished, after which `product` may be read.
template <int kPending = 0, int N>
__device__ __forceinline__ void AwaitProduct(float (&product)[N]) {
  cute::warpgroup_wait<kPending>();
  PinRegisters(product);
}

}  // namespace warpkiln::sm90
