// What the warps of a block share: its tiles, its part of K, and the rings of buffers between them.
#pragma once

#include <cuda.h>

#include "kernels/common/matrix.h"
#include "kernels/device/sm100/mma.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/matmul/sm100/planner.h"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/tile_order.cuh"

namespace warpkiln::sm100 {

struct TileParams {
  CUtensorMap weights_map, tokens_map;
  Layout layout;
  matmul::TileOrder order;
  int n, spans;
  int across;        // A cluster's blocks along N: 1, or those of one or two pairs.
  int loaded_bytes;  // By TMA, for each stage. For a pair, into both blocks.
  sm90::CacheHint weights_hint;
  bool weights_are_constant;
  bool is_batch;  // A tile's `expert` then counts products, which share one bias.
  matmul::GlobalScales global_scale;
  matmul::Epilogue epilogue;

  constexpr int cluster() const { return layout.splits * across; }
};

struct Tile {
  RowTile rows;
  int col;
  int tokens;  // That are multiplied: whole chunks. Those past rows.end_row hold anything.
};

// One side's place in a ring of buffers. Its hand-overs also order accesses to tensor memory.
class Ring {
 public:
  __device__ Ring(sm90::StageBarriers* barriers, int size) : barriers_(barriers), size_(size) {}

  __device__ int index() const { return position_.stage; }
  __device__ sm90::Barrier& full() const { return barriers_[index()].full; }
  __device__ sm90::Barrier& empty() const { return barriers_[index()].empty; }
  __device__ void Advance() { position_.Advance(size_); }

  __device__ void AwaitFull() const {
    full().wait(position_.phase);
    FenceAfterSync();
  }
  __device__ void AwaitEmpty() const {
    empty().wait(position_.phase ^ 1);
    FenceAfterSync();
  }

 private:
  sm90::StageBarriers* barriers_;
  int size_;
  sm90::RingPosition position_;
};

// One arrival for a whole warp.
__device__ __forceinline__ void ArriveAsWarp(sm90::Barrier& barrier) {
  FenceBeforeSync();
  __syncwarp();
  if (sm90::LaneIndex() == 0) barrier.arrive();
}

// The same on the barrier of block `rank` of the cluster.
__device__ __forceinline__ void ArriveAsWarp(sm90::Barrier& barrier, uint32_t rank) {
  FenceBeforeSync();
  __syncwarp();
  if (sm90::LaneIndex() == 0) barrier.arrive(rank);
}

// The arrivals that complete a barrier, where it is not one.
struct Arrivals {
  int scales_read = 1, sums_read, widened = 1;
};

class Block {
 public:
  static constexpr int kMaxSums = 4, kWidened = 2;

  __device__ Block(const TileParams& params, char* shared)
      : params(params),
        shared_(shared),
        rank_(cute::block_rank_in_cluster()),
        first_span_(params.spans * split() / params.layout.splits),
        end_span_(params.spans * (split() + 1) / params.layout.splits) {}

  // All threads.
  __device__ void InitBarriers(Arrivals arrivals) const {
    const auto init = [](auto& ring, int full, int empty) {
      if (threadIdx.x >= sizeof(ring) / sizeof(ring[0])) return;
      ring[threadIdx.x].full.init(full);
      ring[threadIdx.x].empty.init(empty);
    };
    // A block loads tokens for every pair, so all of them must have finished with a stage.
    init(control().stages, 1, CeilDiv(params.across, 2));
    init(control().scales, 1, arrivals.scales_read);
    init(control().sums, 1, arrivals.sums_read);
    init(control().widened, arrivals.widened, 1);
    if (threadIdx.x == 0) split_sum().InitBarrier(4 * params.layout.tokens / kChunk);
    sm90::PublishBarriers(params.cluster() > 1);
  }

  template <class Body>
  __device__ void ForEachTile(Body body) const {
    const Layout& layout = params.layout;
    params.order.ForEachTile([&](RowTile rows, int column) {
      // A split's barrier expects a full tile.
      const int tokens =
          layout.splits > 1 ? layout.tokens : RoundUp(rows.end_row - rows.row, kChunk);
      // A pair's block may lie past N. It still loads its share of the tokens.
      const int strip = column * params.across + (rank_ & (params.across - 1));
      body(Tile{rows, strip * kWeightRows, tokens});
    });
  }

  __device__ int rank() const { return rank_; }
  __device__ int first_span() const { return first_span_; }
  __device__ int end_span() const { return end_span_; }

  // From TMA to the tensor cores.
  __device__ Ring stages() const { return {control().stages, params.layout.stages}; }
  __device__ char* weights(const Ring& stages) const {
    return shared_ + stages.index() * params.layout.stage_bytes;
  }
  __device__ char* tokens(const Ring& stages) const {
    return weights(stages) + params.layout.tokens_offset;
  }

  // From the warps that fetch scales to whoever applies them.
  __device__ Ring scales() const { return {control().scales, kScaleSlots}; }
  __device__ char* scale_words(const Ring& scales, int word) const {
    const Layout& layout = params.layout;
    return shared_ + layout.scales_offset +
           (scales.index() * kSlotWords + word) * layout.word_bytes;
  }

  // In tensor memory: from the tensor cores to the warps that read sums, and to them from the warps
  // that widen weights.
  __device__ Ring sums(int buffers) const { return {control().sums, buffers}; }
  __device__ Ring widened() const { return {control().widened, kWidened}; }

  // Each chunk of each quarter of the lanes counts as one of its warps.
  __device__ matmul::SplitSum<kChunk> split_sum() const {
    return {params.layout.splits, split(), shared_ + params.layout.inbox_offset, control().inbox};
  }

  __device__ char* outbox() const { return shared_ + params.layout.outbox_offset; }
  __device__ TmemSlot& tmem_slot() const { return control().tmem; }

  const TileParams& params;

 private:
  struct Control {
    sm90::StageBarriers stages[kMaxStages], scales[kScaleSlots], sums[kMaxSums], widened[kWidened];
    sm90::Barrier inbox;
    TmemSlot tmem;
  };
  static_assert(sizeof(Control) <= kControlBytes);

  __device__ int split() const { return rank_ & (params.layout.splits - 1); }

  __device__ Control& control() const {
    return *reinterpret_cast<Control*>(shared_ + params.layout.control_offset);
  }

  char* shared_;
  int rank_, first_span_, end_span_;
};

}  // namespace warpkiln::sm100
