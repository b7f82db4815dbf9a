// Takes the place of the header of this name, which runs on Hopper.
#pragma once

#include "kernels/device/sm90/barrier.cuh"
#include "tests/sm100/model/builtins.h"
#include "tests/sm100/model/layouts.h"
#include "tests/sm100/model/tma.h"

namespace warpkiln::sm90 {

enum class CacheHint { EVICT_NORMAL, EVICT_FIRST };

inline void PrefetchTensorMap(const CUtensorMap&) {}

inline void LoadBox(const CUtensorMap& map, int row, int col, void* shared, Barrier& barrier) {
  model::LoadBox(map, {2, 0, row, col}, shared, barrier);
}
inline void LoadBox(const CUtensorMap& map, int layer, int row, int col, void* shared,
                    Barrier& barrier, CacheHint) {
  model::LoadBox(map, {3, layer, row, col}, shared, barrier);
}

inline void StoreBox(const CUtensorMap& map, int layer, int row, int col, const void* shared) {
  model::StoreBox(map, {3, layer, row, col}, __cvta_generic_to_shared(shared));
}
using model::AwaitStoreReads, model::CommitStores;

template <int kRowBytes>
int Swizzle(int offset) {
  return model::Swizzled(offset, kRowBytes);
}

}  // namespace warpkiln::sm90
