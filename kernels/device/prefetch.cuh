#pragma once

namespace warpkiln {

// Asks L2 for the line of an address, which need not be aligned. The previous kernel may yet write
// it.
__device__ __forceinline__ void PrefetchLine([[maybe_unused]] const char* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace warpkiln
