// Hints that change when things happen, and never what is computed.
#pragma once

#include <cstdint>

#include "kernels/device/convert.cuh"

namespace warpkiln {

// Keeps the computation of a global address here. Compilers move it to its first use, which may be
// after the wait for the previous kernel, where it is no longer free.
__device__ __forceinline__ char* Early(char* address) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

// Reads every line of a kernel's parameters into the constant cache, where each would otherwise
// miss at its first use, one after another.
template <class Params>
__device__ __forceinline__ void TouchParameters(const Params& params) {
#ifdef __CUDA_ARCH__
  uint32_t digest = 0;
#pragma unroll
  for (size_t i = 0; i < sizeof(Params) / 4; i += 16) {
    digest ^= reinterpret_cast<const uint32_t*>(&params)[i];
  }
  if (digest == 0x9e3779b9) __nanosleep(0);  // Any harmless use keeps the reads.
#endif
}

// The same for a prologue that cannot wait for those misses in turn. Each warp asks for another
// line, and they all arrive while the work in this object's scope is done.
class ParameterFetch {
 public:
  template <class Params>
  __device__ explicit ParameterFetch(const Params& params) {
#ifdef __CUDA_ARCH__
    const uint32_t at = min(threadIdx.x / 32 * 16, uint32_t(sizeof(Params) / 4 - 1));
    word_ = reinterpret_cast<const uint32_t*>(&params)[at];
    asm volatile("" : "+r"(word_));
#endif
  }

  __device__ ~ParameterFetch() {
#ifdef __CUDA_ARCH__
    if (word_ == 0x9e3779b9) __nanosleep(0);
#endif
  }

 private:
  [[maybe_unused]] uint32_t word_;
};

// Asks L2 for some bytes. Both arguments are multiples of 16. L2 is coherent, so the previous
// kernel may yet write them.
__device__ __forceinline__ void PrefetchBytes(const void* address, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// Sixteen bytes of global memory that will not be needed again soon. Loads pass L1 by, and stores
// leave L2 before other data does.
using Packet = Vector<uint32_t, 4>;

__device__ __forceinline__ Packet LoadStreaming(const Packet* address) {
#ifdef __CUDA_ARCH__
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(address));
  return {{words.x, words.y, words.z, words.w}};
#else
  return *address;
#endif
}

__device__ __forceinline__ void StoreStreaming(Packet* address, const Packet& packet) {
#ifdef __CUDA_ARCH__
  const uint32_t* words = packet.values;
  __stcs(reinterpret_cast<uint4*>(address), make_uint4(words[0], words[1], words[2], words[3]));
#else
  *address = packet;
#endif
}

}  // namespace warpkiln
