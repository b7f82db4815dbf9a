// Copies of contiguous bytes by the tensor memory accelerator. They need no tensor map.
#pragma once

#include "cute/arch/copy_sm90.hpp"
#include "kernels/device/sm90/barrier.cuh"

namespace warpkiln::sm90 {

// One thread issues it. Both addresses and `bytes` are multiples of 16.
__device__ __forceinline__ void LoadBytes(const void* global, int bytes, void* shared,
                                          Barrier& barrier) {
  cute::SM90_BULK_COPY_G2S::copy(global, reinterpret_cast<uint64_t*>(&barrier), shared, bytes);
}

// __syncthreads for only the first `threads` of a block, a multiple of 32.
__device__ __forceinline__ void SyncFirstThreads(int threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");
}

}  // namespace warpkiln::sm90
