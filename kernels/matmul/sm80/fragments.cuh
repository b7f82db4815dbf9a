// A warp's MMA operands, read from a stage as they are. A slice is the 32 bytes that an MMA takes.
#pragma once

#include "kernels/device/sm80/shared.cuh"
#include "kernels/matmul/sm80/product.cuh"

namespace warpkiln::sm80 {

inline constexpr int kSlices = 4, kSlicedRowBytes = 32 * kSlices;

template <class TileT, bool kTransposed = false>
class WeightFragments {
 public:
  __device__ explicit WeightFragments(const Place& place)
      : offset_(kTransposed ? Swizzle::Offset(Lane() / 16 * 8 + Lane() % 8,
                                              place.warp_row / 8 + Lane() / 8 % 2)
                            : Swizzle::Offset(place.warp_row + Lane() % 16, Lane() / 16)) {}

  // For the warp's i-th 16 rows.
  __device__ __forceinline__ void Load(Stage stage, int i, int slice, uint32_t (&a)[4]) const {
    const uint32_t first = stage.weights + offset_;
    LoadMatrices<kTransposed>(kTransposed ? Swizzle::Move(first, 16 * slice, 2 * i)
                                          : Swizzle::Move(first, kMmaRows * i, 2 * slice),
                              a);
  }

 private:
  using Swizzle = Swizzled<kTransposed ? 2 * TileT::shape().rows : kSlicedRowBytes>;

  uint32_t offset_;
};

template <int kRowBytes = kSlicedRowBytes>
class TokenFragments {
 public:
  __device__ explicit TokenFragments(const Place& place)
      : offset_(Swizzle::Offset(place.warp_token + Lane() % 8, Lane() / 8)) {}

  // For the warp's j-th 8 tokens: b0 and b1 of an even slice, then those of the next.
  __device__ __forceinline__ void Load(Stage stage, int j, int slice, uint32_t (&b)[4]) const {
    LoadMatrices(Swizzle::Move(stage.tokens + offset_, kMmaCols * j, 2 * slice), b);
  }

 private:
  using Swizzle = Swizzled<kRowBytes>;

  uint32_t offset_;
};

}  // namespace warpkiln::sm80
