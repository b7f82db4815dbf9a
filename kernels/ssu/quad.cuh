// Four neighbouring values of an input or of the output, in any dtype and with any stride.
#pragma once

#include "kernels/device/fetch.cuh"
#include "kernels/ssu/operands.h"
#include "kernels/ssu/rounding.cuh"

namespace warpkiln::ssu {

using Quad = Vector<float, 4>;
using Pairs = Vector<uint32_t, 2>;

// As FetchFloat and DecodeFloat.
template <int kRank, class... Indices>
__device__ __forceinline__ Packet FetchQuad(const Quads<kRank>& tensor, Indices... indices) {
  const char* address = tensor.At(indices...);
  Packet bits = {};
  if (!tensor.packed) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits.values[i] = FetchFloat(address + i * tensor.strides[kRank - 1], tensor.dtype);
    }
  } else if (tensor.dtype == DType::kFloat32) {
    bits = *reinterpret_cast<const Packet*>(address);
  } else {
    const Pairs pairs = *reinterpret_cast<const Pairs*>(address);
    bits = {{pairs.values[0], pairs.values[1]}};
  }
  return bits;
}

template <int kRank>
__device__ __forceinline__ Quad DecodeQuad(const Quads<kRank>& tensor, Packet bits) {
  const uint32_t* words = bits.values;
  float values[8];
  if (tensor.dtype == DType::kFloat32) {
    Unpack<float>(bits, 1.f, values);
  } else {
    if (!tensor.packed) bits = {{words[0] | words[1] << 16, words[2] | words[3] << 16}};
    tensor.dtype == DType::kBFloat16 ? Unpack<__nv_bfloat16>(bits, 1.f, values)
                                     : Unpack<__half>(bits, 1.f, values);
  }
  return {{values[0], values[1], values[2], values[3]}};
}

template <int kRank, class... Indices>
__device__ __forceinline__ void StoreQuad(const Quads<kRank>& tensor, const Quad& quad,
                                          Indices... indices) {
  char* address = tensor.At(indices...);
  const float* v = quad.values;
  WithFloatType(tensor.dtype, [&]<class T>(T) {
    if (!tensor.packed) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        *reinterpret_cast<T*>(address + i * tensor.strides[kRank - 1]) = T(v[i]);
      }
    } else if constexpr (std::is_same_v<T, float>) {
      *reinterpret_cast<Quad*>(address) = quad;
    } else {
      *reinterpret_cast<Pairs*>(address) = {{PackPair<T>(v[0], v[1]), PackPair<T>(v[2], v[3])}};
    }
  });
}

}  // namespace warpkiln::ssu
