// Two ways to move four neighbouring values of a row. `left` counts the row's values from the first
// of the four on. Those past its end read as zeros, and are not written.
#pragma once

#include "kernels/common/strided.h"
#include "kernels/device/fetch.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/device/quads/words.cuh"

namespace warpkiln::state_replay {

using Quad = Vector<float, 4>;

struct Place {
  char* address;
  int64_t stride;  // From a value to the next.
  DType dtype;
  int left;
};

template <int kRank, class... Indices>
__device__ __forceinline__ Place PlaceOf(const Strided<kRank>& tensor, int left,
                                         Indices... indices) {
  // Early keeps the compiler from computing the address again under each condition.
  return {Early(tensor.At(indices...)), tensor.strides[kRank - 1], tensor.dtype, left};
}

// Member by member, since AMD's compiler would choose between the tensors in scratch memory.
__device__ __forceinline__ Place Either(bool first, Place a, Place b) {
  return {first ? a.address : b.address, first ? a.stride : b.stride, a.dtype,
          first ? a.left : b.left};
}

// One access, for aligned rows of whole quads. Nothing waits for a load until it is decoded.
template <class T>
struct PackedQuads {
  using Fetched = QuadWords<T>;
  static constexpr int kRowsAlike = 8;  // The state's rows exist in such runs.

  static __device__ Place Skip(Place place, uint32_t values) {
    place.address += values * sizeof(T), place.left -= values;
    return place;
  }
  static __device__ Fetched Fetch(Place from) {
    if (from.left <= 0) return {};
    const auto* const quad = reinterpret_cast<const Fetched*>(from.address);
    if constexpr (sizeof(T) == 4) {
      return LoadStreaming(quad);
    } else {
      return *quad;
    }
  }
  static __device__ Quad Decode(Fetched words) { return FromWords<T>(words); }
  static __device__ void Store(Place to, const Quad& quad) {
    if (to.left <= 0) return;
    auto* const stored = reinterpret_cast<Fetched*>(to.address);
    if constexpr (sizeof(T) == 4) {
      StoreStreaming(stored, ToWords<T>(quad));
    } else {
      *stored = ToWords<T>(quad);
    }
  }
};

// One value at a time, for any dtype, stride and length.
struct StridedQuads {
  using Fetched = Quad;
  static constexpr int kRowsAlike = 1;

  static __device__ Place Skip(Place place, uint32_t values) {
    place.address += values * place.stride, place.left -= values;
    return place;
  }
  static __device__ Quad Fetch(Place from) {
    Quad quad = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= from.left) continue;
      const uint32_t bits = FetchFloat(from.address + i * from.stride, from.dtype);
      quad.values[i] = DecodeFloat(bits, from.dtype);
    }
    return quad;
  }
  static __device__ Quad Decode(Quad quad) { return quad; }
  static __device__ void Store(Place to, const Quad& quad) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < to.left) StoreFloat(to.address + i * to.stride, to.dtype, 0, quad.values[i]);
    }
  }
};

}  // namespace warpkiln::state_replay
