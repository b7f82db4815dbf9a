// Copies of boxes by the tensor memory accelerator. One thread issues each.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "cute/arch/copy_sm90.hpp"
#include "kernels/device/sm90/barrier.cuh"

namespace warpkiln::sm90 {

using CacheHint = cute::TMA::CacheHintSm90;

__device__ __forceinline__ void PrefetchTensorMap(const CUtensorMap& map) {
  cute::prefetch_tma_descriptor(&map);
}

// The whole box's bytes count on `barrier`, even where it reaches past the tensor.
__device__ __forceinline__ void LoadBox(const CUtensorMap& map, int row, int col, void* shared,
                                        Barrier& barrier,
                                        CacheHint hint = CacheHint::EVICT_NORMAL) {
  cute::SM90_TMA_LOAD_2D::copy(&map, reinterpret_cast<uint64_t*>(&barrier), uint64_t(hint), shared,
                               col, row);
}

// Loads into the same place, and counts on the same barrier, in each block that `ranks` has a bit
// for.
__device__ __forceinline__ void MulticastBox(const CUtensorMap& map, int row, int col, void* shared,
                                             Barrier& barrier, uint16_t ranks,
                                             CacheHint hint = CacheHint::EVICT_NORMAL) {
  cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&map, reinterpret_cast<uint64_t*>(&barrier), ranks,
                                         uint64_t(hint), shared, col, row);
}

// The same two for the map of a MatrixStack.
__device__ __forceinline__ void LoadBox(const CUtensorMap& map, int layer, int row, int col,
                                        void* shared, Barrier& barrier, CacheHint hint) {
  cute::SM90_TMA_LOAD_3D::copy(&map, reinterpret_cast<uint64_t*>(&barrier), uint64_t(hint), shared,
                               col, row, layer);
}
__device__ __forceinline__ void MulticastBox(const CUtensorMap& map, int layer, int row, int col,
                                             void* shared, Barrier& barrier, uint16_t ranks,
                                             CacheHint hint) {
  cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&map, reinterpret_cast<uint64_t*>(&barrier), ranks,
                                         uint64_t(hint), shared, col, row, layer);
}

__device__ __forceinline__ void StoreBox(const CUtensorMap& map, int row, int col,
                                         const void* shared) {
  cute::SM90_TMA_STORE_2D::copy(&map, shared, col, row);
}
__device__ __forceinline__ void StoreBox(const CUtensorMap& map, int layer, int row, int col,
                                         const void* shared) {
  cute::SM90_TMA_STORE_3D::copy(&map, shared, col, row, layer);
}

__device__ __forceinline__ void CommitStores() { cute::tma_store_arrive(); }

// Returns once this thread's committed stores no longer need their shared memory.
__device__ __forceinline__ void AwaitStoreReads() { cute::tma_store_wait<0>(); }

// Where a swizzled box with rows of kRowBytes keeps the byte at unswizzled `offset`.
template <int kRowBytes>
__device__ __forceinline__ int Swizzle(int offset) {
  return offset ^ (offset >> 7 & (kRowBytes / 16 - 1)) << 4;
}

}  // namespace warpkiln::sm90
