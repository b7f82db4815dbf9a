// Loads and stores whose bounds the hardware checks.
#pragma once

#include <cstdint>

#include "kernels/device/amd/tile.cuh"

namespace warpkiln::gfx1250 {

template <class T>
concept BufferValue =
    sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16;

// Fewer than 2^31 bytes of global memory. Outside them, loads give zeros and stores are dropped.
// Offsets count bytes and are aligned for T. An access lies wholly inside or wholly outside.
class Buffer {
 public:
  static constexpr int kFlags = 0x31027000;  // Untyped data, checked against the size in bytes.

  // All lanes of a wave pass the same arguments.
  __device__ Buffer(const void* data, uint32_t bytes)
      : resource_(__builtin_amdgcn_make_buffer_rsrc(const_cast<void*>(data), 0, bytes, kFlags)) {}

  template <BufferValue T>
  __device__ T Load(uint32_t offset) const {
    if constexpr (sizeof(T) == 1) {
      return __builtin_bit_cast(T, __builtin_amdgcn_raw_buffer_load_b8(resource_, offset, 0, 0));
    } else if constexpr (sizeof(T) == 2) {
      return __builtin_bit_cast(T, __builtin_amdgcn_raw_buffer_load_b16(resource_, offset, 0, 0));
    } else if constexpr (sizeof(T) == 4) {
      return __builtin_bit_cast(T, __builtin_amdgcn_raw_buffer_load_b32(resource_, offset, 0, 0));
    } else if constexpr (sizeof(T) == 8) {
      return __builtin_bit_cast(T, __builtin_amdgcn_raw_buffer_load_b64(resource_, offset, 0, 0));
    } else {
      return __builtin_bit_cast(T, __builtin_amdgcn_raw_buffer_load_b128(resource_, offset, 0, 0));
    }
  }

  template <BufferValue T>
  __device__ void Store(uint32_t offset, const T& value) const {
    if constexpr (sizeof(T) == 1) {
      __builtin_amdgcn_raw_buffer_store_b8(__builtin_bit_cast(uint8_t, value), resource_, offset, 0,
                                           0);
    } else if constexpr (sizeof(T) == 2) {
      __builtin_amdgcn_raw_buffer_store_b16(__builtin_bit_cast(uint16_t, value), resource_, offset,
                                            0, 0);
    } else if constexpr (sizeof(T) == 4) {
      __builtin_amdgcn_raw_buffer_store_b32(__builtin_bit_cast(uint32_t, value), resource_, offset,
                                            0, 0);
    } else if constexpr (sizeof(T) == 8) {
      using Words = amd::Registers<uint32_t, 2>;
      __builtin_amdgcn_raw_buffer_store_b64(__builtin_bit_cast(Words, value), resource_, offset, 0,
                                            0);
    } else {
      using Words = amd::Registers<uint32_t, 4>;
      __builtin_amdgcn_raw_buffer_store_b128(__builtin_bit_cast(Words, value), resource_, offset, 0,
                                             0);
    }
  }

 private:
  __amdgpu_buffer_rsrc_t resource_;
};

}  // namespace warpkiln::gfx1250
