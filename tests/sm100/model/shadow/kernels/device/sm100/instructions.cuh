// Takes the place of the header of this name, and sends its instructions to the model.
#pragma once

#include "tests/sm100/model/builtins.h"
#include "tests/sm100/model/tcgen05.h"
#include "tests/sm100/model/tma.h"

namespace warpkiln::sm100::ptx {

using model::SyncBlock, model::SyncCluster;
using model::tcgen05::AwaitStores, model::tcgen05::Load, model::tcgen05::Store;
using model::tcgen05::Commit, model::tcgen05::CommitPair, model::tcgen05::CopyScales;
using model::tcgen05::FenceAfterSync, model::tcgen05::FenceBeforeSync;
using model::tcgen05::Kind, model::tcgen05::Multiply;

inline char* DynamicShared() { return model::Self().block->shared; }

inline uint32_t SharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }
inline uint32_t AddressInBlock(uint32_t address, uint32_t rank) { return rank << 24 | address; }

template <int kCtas>
void Alloc(uint32_t slot, uint32_t columns) {
  model::tcgen05::Alloc(kCtas, slot, columns);
}
template <int kCtas>
void Relinquish() {
  model::tcgen05::Relinquish(kCtas);
}
template <int kCtas>
void Dealloc(uint32_t address, uint32_t columns) {
  model::tcgen05::Dealloc(kCtas, address, columns);
}

inline void MmaF8(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, uint32_t accumulate) {
  Multiply({Kind::kF8F6F4, d, a, b, instruction, accumulate});
}
inline void MmaF16(uint32_t d, uint32_t a, uint64_t b, uint32_t instruction, uint32_t accumulate) {
  Multiply({Kind::kF16, d, a, b, instruction, accumulate, 0, 0, /*a_is_in_tmem=*/true});
}
template <int kCtas>
void MmaF16FromShared(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction,
                      uint32_t accumulate) {
  Multiply({Kind::kF16, d, a, b, instruction, accumulate, 0, 0, /*a_is_in_tmem=*/false, kCtas});
}
inline void MmaMxF8F4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                      uint32_t b_scales, uint32_t accumulate) {
  Multiply({Kind::kMxF8F6F4, d, a, b, instruction, accumulate, a_scales, b_scales});
}
inline void MmaMxF4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                    uint32_t b_scales, uint32_t accumulate) {
  Multiply({Kind::kMxF4, d, a, b, instruction, accumulate, a_scales, b_scales});
}
inline void MmaNvfp4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                     uint32_t b_scales, uint32_t accumulate) {
  Multiply({Kind::kNvfp4, d, a, b, instruction, accumulate, a_scales, b_scales});
}

inline void MulticastPairBox(const void* map, int layer, int row, int col, uint32_t to,
                             uint32_t barrier, uint16_t ranks) {
  model::LoadPairBox(*static_cast<const CUtensorMap*>(map), {3, layer, row, col}, to, barrier,
                     ranks);
}
inline void LoadPairBox(const void* map, int layer, int row, int col, uint32_t to, uint32_t barrier,
                        uint64_t) {
  MulticastPairBox(map, layer, row, col, to, barrier, 1 << model::Self().block->rank);
}

}  // namespace warpkiln::sm100::ptx
