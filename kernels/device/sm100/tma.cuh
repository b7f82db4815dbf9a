// Loads of boxes by a pair of blocks. Both take the map of a MatrixStack.
#pragma once

#include "kernels/device/sm100/instructions.cuh"
#include "kernels/device/sm90/tma.cuh"

namespace warpkiln::sm100 {

namespace internal {
__device__ __forceinline__ uint32_t InEvenBlock(sm90::Barrier& barrier) {
  return ptx::AddressInBlock(ptx::SharedAddress(&barrier), cute::block_rank_in_cluster() & ~1u);
}
}  // namespace internal

// Loads into this block, and counts the bytes on the barrier of its pair's even block.
__device__ __forceinline__ void LoadPairBox(const CUtensorMap& map, int layer, int row, int col,
                                            void* shared, sm90::Barrier& barrier,
                                            sm90::CacheHint hint) {
  ptx::LoadPairBox(&map, layer, row, col, ptx::SharedAddress(shared),
                   internal::InEvenBlock(barrier), uint64_t(hint));
}

// The same for each block that `ranks` has a bit for, and the even block of that one's pair.
__device__ __forceinline__ void MulticastPairBox(const CUtensorMap& map, int layer, int row,
                                                 int col, void* shared, sm90::Barrier& barrier,
                                                 uint16_t ranks) {
  ptx::MulticastPairBox(&map, layer, row, col, ptx::SharedAddress(shared),
                        internal::InEvenBlock(barrier), ranks);
}

}  // namespace warpkiln::sm100
