// How float32 values become a stored state, and back.
#pragma once

#include <cfloat>

#include "kernels/device/convert.cuh"
#include "kernels/device/latency.cuh"

namespace warpkiln::ssu {

// A bijection of 32 bits in which each input bit flips each output bit half the time.
__device__ __forceinline__ uint32_t Mix(uint32_t x) {
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

// Noise is a function of the seed, the slot, the row and the column, and so not of the kernel or
// the batch. Each level's key absorbs one more index; two columns share the last key's 32 bits.
__device__ __forceinline__ uint32_t Absorb(uint32_t key, uint32_t index) {
  return Mix(key + (index + 1) * 0x9e3779b9);
}

__device__ __forceinline__ uint32_t SlotKey(uint64_t seed, uint32_t slot) {
  return Absorb(Absorb(Absorb(0, uint32_t(seed)), uint32_t(seed >> 32)), slot);
}

__device__ __forceinline__ uint32_t Noise(uint32_t row_key, uint32_t column) {
  return Absorb(row_key, column / 2) >> column % 2 * 16;
}

// One of the two nearest values of T, each the likelier the nearer it is.
template <class T>
__device__ __forceinline__ float RoundStochastically(float value, uint32_t noise) {
  constexpr bool kHalf = std::is_same_v<T, __half>;
  constexpr uint32_t kDropped = kHalf ? 0x1fff : 0xffff;
  // float16's subnormals are spaced like its first binade, so they are rounded there.
  const float lift = kHalf && fabsf(value) < 0x1p-14f ? copysignf(0x1p-14f, value) : 0.f;
  const uint32_t bits = __float_as_uint(kHalf ? value + lift : value);
  const float rounded = __uint_as_float((bits + (noise & kDropped)) & ~kDropped) - lift;
  return value == value ? rounded : value;
}

// Compared as integers, magnitudes keep a NaN as their maximum.
__device__ __forceinline__ uint32_t MagnitudeBits(float value) {
  return __float_as_uint(value) & 0x7fffffff;
}

// The scale of an int16 row. It is never subnormal, so that its inverse is finite.
__device__ __forceinline__ float Int16Scale(uint32_t max_magnitude_bits) {
  const float scale = __uint_as_float(max_magnitude_bits) * (1.f / 32767);
  return max_magnitude_bits == 0 ? 1.f : scale < FLT_MIN ? FLT_MIN : scale;
}

__device__ __forceinline__ int16_t RoundToInt16(float value, float scale) {
  return int16_t(__float2int_rn(value * __fdividef(1.f, scale)));
}

template <class State>
inline constexpr int kPacketColumns = sizeof(Packet) / sizeof(State);

// How one row is stored. Each type of state reads only its own members.
struct RowFormat {
  float scale;
  bool stochastic;
  uint32_t key;
};

template <class State>
__device__ __forceinline__ void Unpack(const Packet& packet, float scale, float* values) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t word = packet.values[i];
    if constexpr (std::is_same_v<State, float>) {
      values[i] = __uint_as_float(word);
    } else if constexpr (std::is_same_v<State, __nv_bfloat16>) {
      values[2 * i] = __uint_as_float(word << 16);
      values[2 * i + 1] = __uint_as_float(word & 0xffff0000);
    } else if constexpr (std::is_same_v<State, __half>) {
      values[2 * i] = __half2float(__ushort_as_half(uint16_t(word)));
      values[2 * i + 1] = __half2float(__ushort_as_half(uint16_t(word >> 16)));
    } else {
      values[2 * i] = int16_t(word) * scale;
      values[2 * i + 1] = int16_t(word >> 16) * scale;
    }
  }
}

// `column`, that of the first value, is even.
template <class State>
__device__ __forceinline__ Packet Pack(const float* values, RowFormat format, uint32_t column) {
  Packet packet;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<State, float>) {
      packet.values[i] = __float_as_uint(values[i]);
    } else if constexpr (std::is_same_v<State, int16_t>) {
      packet.values[i] = uint16_t(RoundToInt16(values[2 * i], format.scale)) |
                         uint32_t(RoundToInt16(values[2 * i + 1], format.scale)) << 16;
    } else if (format.stochastic) {
      const uint32_t noise = Absorb(format.key, column / 2 + i);
      packet.values[i] =
          PackPair<State>(RoundStochastically<State>(values[2 * i], noise),
                          RoundStochastically<State>(values[2 * i + 1], noise >> 16));
    } else {
      packet.values[i] = PackPair<State>(values[2 * i], values[2 * i + 1]);
    }
  }
  return packet;
}

// Calls body(std::true_type) or body(std::false_type). Branching once, outside the loops over a
// thread's values, keeps the noise out of the code that rounds to nearest.
template <class State, class Body>
__device__ __forceinline__ void WithStochastic(bool stochastic, Body body) {
  if constexpr (std::is_same_v<State, __half> || std::is_same_v<State, __nv_bfloat16>) {
    if (stochastic) return body(std::true_type{});
  }
  body(std::false_type{});
}

}  // namespace warpkiln::ssu
