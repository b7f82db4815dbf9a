// What the index tensors say about one sequence. Every index is bounded here, and nowhere else.
#pragma once

#include "kernels/device/fetch.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/device/ragged/offsets.cuh"
#include "kernels/ssu/rounding.cuh"
#include "kernels/ssu/tiling.h"

namespace warpkiln::ssu {

// The whole block calls it.
__device__ __forceinline__ void ZeroOutput(const Operands& op, const Tile& tile, Tokens tokens) {
#pragma unroll 1
  for (uint32_t row = threadIdx.x; row < tile.rows; row += blockDim.x) {
    const auto [head, channel] = op.dim.Divide(tile.first_row + row);
#pragma unroll 1
    for (uint32_t t = 0; t < tokens.count; ++t) {
      StoreFloat(op.out.At(tile.sequence, tokens.first + t, head, channel), op.out.dtype, 0, 0.f);
    }
  }
}

// The tokens of the tile's sequence. The whole block calls it. Tokens that cu_seqlens leaves in no
// sequence get their zeros here, from the first and last sequences' blocks.
__device__ __forceinline__ Tokens ClaimTokens(const Operands& op, const Tile& tile) {
  if (!op.cu_seqlens) return {0, op.tokens};
  const Tokens own = TokensOf(op.cu_seqlens, tile.sequence, op.tokens, op.offsets_rise);
  const uint32_t first = own.first, end = first + own.count;
  if (tile.sequence == 0) ZeroOutput(op, tile, {0, first});
  if (tile.sequence + 1 == op.sequences) ZeroOutput(op, tile, {end, op.tokens - end});
  return own;
}

__device__ __forceinline__ int BoundSlot(const Operands& op, FetchedIndex index) {
  const int slot = index.Below(op.slots);
  return slot == op.pad_slot ? -1 : slot;
}

// The sequence's entry in the intermediate states, or -1.
__device__ __forceinline__ int HistoryEntry(const Operands& op, uint32_t sequence, int slot) {
  const FetchedIndex index = op.history_index
                                 ? FetchIndex(op.history_index.At(sequence), op.history_index.dtype)
                                 : FetchedIndex{uint32_t(slot), 0};
  return index.Below(op.history_entries);
}

__device__ __forceinline__ FetchedIndex FetchSource(const Operands& op, uint32_t sequence) {
  if (!op.source) return {sequence, 0};
  uint32_t column = 0;
  if (op.accepted) {
    const int64_t accepted = LoadInteger(op.accepted.At(sequence), op.accepted.dtype);
    if (accepted > op.source_columns) return {0, 1};
    column = accepted > 0 ? accepted - 1 : 0;
  }
  return FetchIndex(op.source.At(sequence, column), op.source.dtype);
}

// The slot that a sequence starts from, or -1 if it is padding.
__device__ __forceinline__ int SourceSlot(const Operands& op, FetchedIndex source) {
  // pad_slot_id speaks of index tensors, not of a row that stands for its own slot.
  return op.source ? BoundSlot(op, source) : source.Below(op.slots);
}

// The same for kernels that walk trees, which cannot be done without the intermediate states.
__device__ __forceinline__ int TreeSourceSlot(const Operands& op, uint32_t sequence,
                                              FetchedIndex source) {
  const int slot = SourceSlot(op, source);
  return op.parents && HistoryEntry(op, sequence, slot) < 0 ? -1 : slot;
}

// What happens to the state around one token. A negative member means "nothing".
struct alignas(16) Step {
  int parent;    // Before the token, go back to the state after this earlier one.
  int entry;     // After it, store the state in this entry of the intermediate states,
  int slot;      // and in this slot.
  uint32_t key;  // For stochastic rounding.
};

// The step after a sequence's last token, if only that stores the state. `column` picks from a
// table of destinations.
__device__ __forceinline__ Step FinalStep(const Operands& op, uint32_t sequence, int source,
                                          uint32_t column = 0) {
  Step step{-1, -1, op.update_state ? source : -1, 0};
  if (op.update_state && op.destination) {
    step.slot =
        BoundSlot(op, FetchIndex(op.destination.At(sequence, column), op.destination.dtype));
  }
  if (op.seed) step.key = SlotKey(*reinterpret_cast<const uint64_t*>(op.seed.data), source);
  return step;
}

// Token `t` of the `length` that a sequence has, which starts from slot `source`.
__device__ __forceinline__ Step PlanStep(const Operands& op, uint32_t sequence, int source,
                                         uint32_t t, uint32_t length) {
  const bool stores = op.destination_columns ? t < op.destination_columns : t + 1 == length;
  Step step = FinalStep(op, sequence, source, stores ? t : 0);
  if (!stores) step.slot = -1;
  if (t < op.history_steps) step.entry = HistoryEntry(op, sequence, source);
  if (t < op.parent_columns) {
    const int parent = FetchIndex(op.parents.At(sequence, t), op.parents.dtype).Below(t);
    if (parent + 1 != int(t)) step.parent = parent;
  }
  return step;
}

// What FetchSource is likely to give, read while the previous kernel may still be writing the
// indices. Once bounded it is safe to load from; a kernel that does so checks it afterwards.
__device__ __forceinline__ FetchedIndex GuessSource(const Operands& op, uint32_t sequence) {
  if (!op.source) return {sequence, 0};
  if (op.accepted) return {0, 1};
  // Volatile keeps the guess out of L1, where the real load could find it.
  return {*reinterpret_cast<volatile uint32_t*>(op.source.At(sequence)), 0};
}

// Starts moving a tile's state into L2 while the previous kernel still runs. That kernel may yet
// write the state, which is safe because L2 is coherent. One thread calls it, and the tile's rows
// are contiguous.
__device__ __forceinline__ void PrefetchState(const Operands& op, const Tile& tile, int slot) {
  if (slot < 0) return;
  PrefetchBytes(op.state.At(slot, 0, tile.first_row), tile.rows * uint32_t(op.state.strides[2]));
}

}  // namespace warpkiln::ssu
