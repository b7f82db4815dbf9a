// Takes the place of the header of this name, and sends its instructions to the model.
#pragma once

#include "tests/sm100/model/builtins.h"
#include "tests/sm100/model/tcgen05.h"

namespace warpkiln::sm100::ptx {

using model::SyncBlock, model::SyncCluster;
using model::tcgen05::AwaitStores, model::tcgen05::Load, model::tcgen05::Store;
using model::tcgen05::Commit, model::tcgen05::CopyScales;
using model::tcgen05::FenceAfterSync, model::tcgen05::FenceBeforeSync;
using model::tcgen05::Kind, model::tcgen05::Multiply;

inline char* DynamicShared() { return model::Self().block->shared; }

inline uint32_t SharedAddress(const void* pointer) {
  const uintptr_t offset = uintptr_t(pointer) - uintptr_t(DynamicShared());
  model::Require(offset < model::kSharedLimit, "an address is outside shared memory");
  return offset;
}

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
  Multiply({Kind::kF16, d, a, b, instruction, accumulate});
}
inline void MmaMxF8F4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                      uint32_t b_scales, uint32_t accumulate) {
  Multiply({Kind::kMxF8F6F4, d, a, b, instruction, accumulate, a_scales, b_scales});
}
inline void MmaMxF4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                    uint32_t b_scales, uint32_t accumulate) {
  Multiply({Kind::kMxF4, d, a, b, instruction, accumulate, a_scales, b_scales});
}

}  // namespace warpkiln::sm100::ptx
