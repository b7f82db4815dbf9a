// The header of this name keeps its layouts, but its instructions go to the model.
#pragma once

#include <cstring>

#include "tests/sm100/model/builtins.h"

#define CopyChunkAsync CopyChunkAsyncOnGpu
#define CommitCopies CommitCopiesOnGpu
#define AwaitCopies AwaitCopiesOnGpu
#define StoreChunk StoreChunkOnGpu
#define LoadMatrices LoadMatricesOnGpu
#include_next "kernels/device/sm80/shared.cuh"
#undef CopyChunkAsync
#undef CommitCopies
#undef AwaitCopies
#undef StoreChunk
#undef LoadMatrices

namespace warpkiln::sm80 {

extern char teams_memory[] asm("model_shared_memory");

inline char* ChunkAt(uint32_t address) {
  model::Require(address % kChunkBytes == 0, "a chunk of shared memory is misaligned");
  return model::Self().block->At(address, kChunkBytes);
}

// The chunk is NaNs at once, and arrives only when the thread waits.
inline void CopyChunkAsync(uint32_t to, const char* from, bool wanted = true) {
  if (!wanted) return;
  model::Require(uintptr_t(from) % kChunkBytes == 0, "a chunk of global memory is misaligned");
  memset(ChunkAt(to), 0xff, kChunkBytes);
  model::Self().stores.push_back([=] { memcpy(ChunkAt(to), from, kChunkBytes); });
}

inline void CommitCopies() {}

template <int kPending>
void AwaitCopies() {
  static_assert(kPending == 0, "groups of copies are not modelled");
  for (const auto& copy : model::Self().stores) copy();
  model::Self().stores.clear();
}

inline void StoreChunk(uint32_t to, const uint32_t (&words)[4]) {
  memcpy(ChunkAt(to), words, kChunkBytes);
}

inline void LoadMatrices(uint32_t chunk, uint32_t (&words)[4]) {
  uint32_t chunks[32];
  GatherWarp(chunk, chunks);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i)
    memcpy(&words[i], ChunkAt(chunks[8 * i + lane / 4]) + lane % 4 * 4, 4);
}

}  // namespace warpkiln::sm80
