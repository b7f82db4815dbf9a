#include "tests/sm100/model/tcgen05.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/sm100/model/machine.h"
#include "tests/sm100/model/tensor_core.h"

namespace model::tcgen05 {
namespace {

// A whole warp issues it, and with two CTAs the same warp of the peer.
void Manage(const char* name, int ctas, uint64_t operands,
            const std::function<void(Block&, int warp)>& action) {
  Block& block = *Self().block;
  const int warp = Self().index / 32;
  SyncWarp(name, operands, [&] {
    if (ctas == 1) return action(block, warp);
    Block &even = BlockOfRank(block.rank & ~1), &odd = BlockOfRank(block.rank | 1);
    even.with_peer.Meet(2, name, operands << 5 | warp,
                        [&] { action(even, warp), action(odd, warp); });
  });
}

Block& StartAccess() {
  Require(!Self().owes_fence_after, "tensor memory after a barrier lacks the fence after it");
  Self().used_tmem = true;
  return *Self().block;
}

// This thread's lane of a load or a store.
uint32_t LaneOf(uint32_t address) {
  const uint32_t index = Self().index;
  Require(address >> 16 == index / 32 % 4 * 32, "a warp reached for the lanes of another");
  Self().owes_fence_before = true;
  return address + (index % 32 << 16);
}

}  // namespace

void Alloc(int ctas, uint32_t slot, uint32_t columns) {
  Manage("tcgen05.alloc", ctas, uint64_t{slot} << 16 | columns, [&](Block& block, int warp) {
    Require(slot % 4 == 0, "the slot is misaligned");
    const uint32_t address = block.tmem.Allocate(ctas, warp, columns);
    memcpy(block.At(slot, 4), &address, 4);
  });
}

void Relinquish(int ctas) {
  Manage("tcgen05.relinquish_alloc_permit", ctas, 0,
         [&](Block& block, int warp) { block.tmem.Relinquish(ctas, warp); });
}

void Dealloc(int ctas, uint32_t address, uint32_t columns) {
  Manage("tcgen05.dealloc", ctas, uint64_t{address} << 16 | columns, [&](Block& block, int warp) {
    Require(block.tensor_work.empty(), "a block freed tensor memory with work in flight");
    block.tmem.Free(ctas, warp, address, columns);
  });
}

void FenceBeforeSync() { Self().owes_fence_before = false; }
void FenceAfterSync() { Self().owes_fence_after = false; }

void Load(uint32_t address, uint32_t (&cells)[16]) {
  std::copy_n(StartAccess().tmem.Cells(LaneOf(address), 16), 16, cells);
}

void Store(uint32_t address, const uint32_t (&cells)[16]) {
  Self().stores.push_back(
      [&block = StartAccess(), lane = LaneOf(address), values = std::to_array(cells)] {
        std::ranges::copy(values, block.tmem.Cells(lane, 16));
      });
}

void AwaitStores() {
  for (const auto& store : Self().stores) store();
  Self().stores.clear();
}

void Multiply(const Mma& mma) {
  Block& block = StartAccess();
  block.tmem.NoteGroup(mma.ctas);
  Require(block.rank % mma.ctas == 0, "a product by a pair's odd block is not modelled");
  block.tensor_work.push_back([&block, mma] { Execute(block, mma); });
}

void CopyScales(uint32_t address, uint64_t source) {
  Block& block = StartAccess();
  block.tmem.NoteGroup(1);
  // It precedes later products, but nothing keeps it behind earlier ones.
  const auto copy = [&block, address, source] { ExecuteCopy(block, address, source); };
  Toss() ? block.tensor_work.push_back(copy) : block.tensor_work.push_front(copy);
}

void Commit(uint32_t barrier) {
  Block& block = *Self().block;
  block.tmem.NoteGroup(1);
  block.tensor_work.push_back([&block, barrier] { BarrierAt(block, barrier).Commit(); });
}

void CommitPair(uint32_t barrier, uint16_t ranks) {
  Block& block = *Self().block;
  block.tmem.NoteGroup(2);
  block.tensor_work.push_back([barrier, ranks] {
    for (int rank = 0; ranks >> rank; ++rank) {
      if ((ranks >> rank & 1) == 0) continue;
      // Arrivals in other blocks take their own time.
      Block& target = BlockOfRank(rank);
      target.copies.push_back([&target, barrier] {
        BarrierAt(target, barrier).Commit();
        target.unawaited.insert(&BarrierAt(target, barrier));
      });
    }
  });
}

}  // namespace model::tcgen05
