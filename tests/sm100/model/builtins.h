// The CUDA built-ins that the kernels use.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/sm100/model/machine.h"

#undef __grid_constant__
#define __grid_constant__
#define __launch_bounds__(...)

using std::max, std::min;

inline unsigned min(int x, unsigned y) { return std::min<unsigned>(x, y); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float2 __fmul2_rn(float2 a, float2 b) { return {a.x * b.x, a.y * b.y}; }
inline float2 __ffma2_rn(float2 a, float2 b, float2 c) {
  return {std::fma(a.x, b.x, c.x), std::fma(a.y, b.y, c.y)};
}

inline void __syncwarp() { model::SyncWarp("the rest of its warp"); }
inline void __syncthreads() { model::SyncBlock(); }

template <class T>
T __ldca(const T* from) {
  return *from;
}

inline size_t __cvta_generic_to_shared(const void* pointer) {
  const uintptr_t offset = uintptr_t(pointer) - uintptr_t(model::Self().block->shared);
  model::Require(offset < model::kSharedLimit, "an address is outside shared memory");
  return offset;
}
inline void* __cvta_shared_to_generic(size_t address) {
  return model::Self().block->At(address, 1);
}

template <class T>
void GatherWarp(const T& own, T (&all)[32]) {
  model::Exchange(&own, all, sizeof(T));
}

template <class T>
T __shfl_sync(uint32_t, T value, int lane, int width = 32) {
  T all[32];
  GatherWarp(value, all);
  return all[threadIdx.x % 32 / width * width + lane % width];
}

template <class T>
T __shfl_xor_sync(uint32_t mask, T value, int flips) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ flips);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= uint32_t{uint8_t((uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * i & 7))}
              << 8 * i;
  }
  return result;
}
