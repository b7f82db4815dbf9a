// Copies by the tensor memory accelerator, through maps that the model's own driver encodes.
#pragma once

#include <cuda.h>

#include "tests/sm100/model/machine.h"

namespace model {

struct Corner {
  int rank;  // Of the map.
  int layer, row, col;
};

// For tests to read and clear: the tensors that were loaded before the previous kernel had ended,
// and the number of boxes that were stored and that were multicast.
struct Traffic {
  std::set<const void*> early;
  int stores = 0, multicasts = 0;
};
inline Traffic traffic;

void LoadBox(const CUtensorMap& map, Corner corner, void* shared, Barrier& barrier);

// Into each block that `ranks` has a bit for. The bytes count in that one's pair, in the block that
// has the parity of the barrier's own. A block's rank is an address's top byte.
void LoadPairBox(const CUtensorMap& map, Corner corner, uint32_t to, uint32_t barrier,
                 uint16_t ranks);

void StoreBox(const CUtensorMap& map, Corner corner, uint32_t from);
void CommitStores();
void AwaitStoreReads();

}  // namespace model
