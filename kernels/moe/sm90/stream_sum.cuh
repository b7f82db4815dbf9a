// The weighted sum of a few tokens, at the end of a streaming down product.
//
// An item is a token's share of one tile's columns. Blocks count the pairs that they have stored
// for each item, and the block that counts the last one adds them all, in the order of topk_ids. So
// the bits do not depend on which block that is, and no block waits for another.
#pragma once

#include "kernels/device/sm90/bulk.cuh"
#include "kernels/moe/runs.cuh"
#include "kernels/moe/sm90/stream_block.cuh"

namespace warpkiln::moe {

struct SumParams {
  // The up product does this for the down product, with the first `threads` of each block.
  __device__ void ClearCounts(int threads) const {
#pragma unroll 1
    for (int i = blockIdx.x * threads + threadIdx.x; i < items; i += gridDim.x * threads) {
      counts[i] = 0;
    }
  }

  int items = 0;  // None, if a later kernel does the sum.
  int topk;
  int* counts;
  Matrix out, acc;  // Of the results' dtype, in whole and aligned runs. `acc` may be absent.
};

// The work of the warps that load. They end before the consumers, and use that time to get their
// first items ready, so little is left to do once the last tile is stored. Until they meet the
// consumers they touch nothing that the up product writes, and so need not await it.
template <class Block>
class StreamSum {
 public:
  static constexpr int kWarps = Block::kStages + 1;

  __device__ StreamSum(const Block& block, const SumParams& own)
      : block_(block), p_(block.p), own_(own) {}

  // A consumer warp has stored all its tiles.
  static __device__ void Arrive() {
    asm volatile("bar.arrive 1, %0;" ::"n"(Block::kThreads) : "memory");
  }

  __device__ __forceinline__ void Finish(int warp) {
    // No block counts anything for a token whose pairs are all skipped, so those come first.
#pragma unroll 1
    for (int is_idle = !block_.runs.serves_all(); is_idle >= 0; --is_idle) {
#pragma unroll 1
      for (int slot = warp; HasSlot(slot, is_idle); slot += 32 * kWarps) {
        AddItems(ItemOf(slot + sm90::LaneIndex() * kWarps, is_idle), !is_idle);
      }
    }
    if (!has_met_) Arrive();
  }

 private:
  // The lanes that add one item. Each takes a run of its columns, and fetches one pair's weight.
  static constexpr int kLanes = std::max(Block::kRows / kRun, kMaxSummedPairs);

  struct Item {
    int token = -1, tile = 0;  // A negative token stands for no item.
    int pairs = 0;             // That are served.
  };

  // A lane's run of an item.
  struct Part {
    bool exists;
    uint32_t served;  // A bit for each of the token's pairs.
    float weight;     // Of the pair that this lane has fetched for its neighbours.
    const char* results;
    char* out;
    Packet acc;
  };

  // A slot is a column of one of the block's tiles, or else one of its share of all items.
  static __device__ uint32_t Share(uint32_t turn) { return blockIdx.x + turn * gridDim.x; }
  __device__ bool HasSlot(uint32_t slot, bool is_idle) const {
    return is_idle ? Share(slot) < own_.items : Share(slot / Block::kColumns) < block_.tile_count();
  }

  __device__ __forceinline__ Item ItemOf(uint32_t slot, bool is_idle) const {
    if (!HasSlot(slot, is_idle)) return {};
    const auto [row, tile] = p_.tiles.Divide(Share(is_idle ? slot : slot / Block::kColumns));
    Item item{int(row), int(tile), own_.topk};
    if (!is_idle) {
      const ExpertRun run = block_.runs[row];
      const int member = slot % Block::kColumns;
      if (member >= run.count) return {};
      item.token = p_.product.choices.TokenOf(block_.runs.Pair(run.first + member));
    }
#pragma unroll 1
    for (int i = 0; !block_.runs.serves_all() && i < own_.topk; ++i) {
      item.pairs -= !block_.runs.IsServed(item.token * own_.topk + i);
    }
    return is_idle && item.pairs ? Item{} : item;
  }

  // Each lane brings an item, and groups of lanes take them in turn.
  __device__ __forceinline__ void AddItems(const Item& own, bool must_count) {
    __syncwarp();
#pragma unroll 1
    for (uint32_t left = __ballot_sync(~0u, own.token >= 0); left; must_count = false) {
      uint32_t taken = 0;
#pragma unroll
      for (int group = 0; group < 32 / kLanes; ++group, left &= left - 1) {
        if (group == sm90::LaneIndex() / kLanes) taken = left & -left;
      }
      const int from = __ffs(taken) - 1;
      Part part =
          Prepare(taken, __shfl_sync(~0u, own.token, from), __shfl_sync(~0u, own.tile, from));
      if (must_count) {
        const uint32_t whole = __ballot_sync(~0u, Count(own));
        left &= whole, part.exists &= (taken & whole) != 0;
        if (!__any_sync(~0u, part.exists)) continue;
      }
      own_.out.dtype == DType::kFloat16 ? Add<__half>(part) : Add<__nv_bfloat16>(part);
    }
  }

  // Returns whether this was the item's last pair.
  __device__ __forceinline__ bool Count(const Item& item) {
    char* const count =
        Early(reinterpret_cast<char*>(own_.counts + item.token * p_.tiles.value() + item.tile));
    if (!has_met_) sm90::SyncFirstThreads(Block::kThreads);
    has_met_ = true;
    int before = -2;
    if (item.token >= 0) {
      asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;"
                   : "=r"(before)
                   : "l"(count)
                   : "memory");
    }
    __syncwarp();
    return before + 1 == item.pairs;
  }

  __device__ __forceinline__ Part Prepare(bool has_item, int token, int tile) const {
    const int lane = sm90::LaneIndex(), col = tile * Block::kRows + lane % kLanes * kRun;
    const int first = token * own_.topk, index = lane % kMaxSummedPairs;
    const bool is_served = has_item && index < own_.topk && block_.runs.IsServed(first + index);
    const Choices& choices = p_.product.choices;
    const auto at = [&](const Matrix& matrix, int row) {
      return Early(static_cast<char*>(matrix.data) + (row * matrix.row_stride + col) * 2);
    };
    Part part{.exists = has_item && col < p_.rows && lane % kLanes * kRun < Block::kRows,
              .served = __ballot_sync(~0u, is_served) >> (lane - index),
              .weight = is_served ? choices.DecodeWeight(choices.FetchWeight(first + index)) : 0,
              .results = at(p_.product.epilogue.out.first, first),
              .out = at(own_.out, token),
              .acc = {}};
    if (part.exists && own_.acc.data) part.acc = *reinterpret_cast<Packet*>(at(own_.acc, token));
    return part;
  }

  template <class T>
  __device__ __forceinline__ void Add(const Part& part) const {
    const uint32_t pitch = p_.product.epilogue.out.first.row_stride * sizeof(T);
    Run<float> sum{};
    Packet runs[kMaxSummedPairs] = {};
#pragma unroll
    for (int j = 0; j < kMaxSummedPairs; ++j) {
      if (!part.exists || !(part.served >> j & 1)) continue;
      runs[j] = LoadStreaming(reinterpret_cast<const Packet*>(part.results + j * pitch));
    }
#pragma unroll
    for (int j = 0; j < kMaxSummedPairs; ++j) {
      AddWeighted<T>(__shfl_sync(~0u, part.weight, j, kMaxSummedPairs), runs[j], sum);
    }
    if (own_.acc.data) AddWeighted<T>(1, part.acc, sum);
    if (part.exists) *reinterpret_cast<Packet*>(part.out) = BitCast<Packet>(Convert<T>(sum));
  }

  const Block& block_;
  const StreamParams& p_;
  const SumParams& own_;
  bool has_met_ = false;  // The consumers, at the end of their tiles.
};

}  // namespace warpkiln::moe
