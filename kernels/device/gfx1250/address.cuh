// What the copy and barrier instructions share.
#pragma once

#include <cstdint>

namespace warpkiln::gfx1250 {

template <class T>
using InGlobal = __attribute__((address_space(1))) T*;
template <class T>
using InLds = __attribute__((address_space(3))) T*;

__device__ __forceinline__ uint32_t LdsAddress(const void* pointer) {
  return uint32_t(uintptr_t(InLds<const char>(pointer)));
}

// The compiler does not know that copies write LDS. This keeps its accesses on their side of one.
__device__ __forceinline__ void PinLdsAccesses() { asm volatile("" ::: "memory"); }

}  // namespace warpkiln::gfx1250
