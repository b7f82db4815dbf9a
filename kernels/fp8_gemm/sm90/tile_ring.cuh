// The tile kernel's parameters, and the ring of stages between its producers and consumers.
#pragma once

#include <cuda.h>

#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/sm90/tile_scales.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/tile_order.cuh"
#include "kernels/matmul/sm90/weight_prefetch.cuh"

namespace warpkiln::fp8_gemm {

// In the order of first use: a launch's parameters start out uncached.
struct TileParams {
  TileOrder order;
  int stages;
  SplitParts k_parts;
  int a_rows;   // Of a box: fewer than a tile has if M is small.
  int ends[2];  // Of the rows of a and of b that are loaded.
  bool b_is_read_once;
  bool b_loads_early;  // Before the previous kernel has ended.
  bool admits_early;   // The next kernel, before this one has ended.
  bool keeps_in_step;  // A partial tile is multiplied whole.
  bool a_scale_by_tma, store_by_tma;
  WeightPrefetch prefetch;
  Operands op;

  // Calls body(row tile, column tile's index). It must await the previous kernel before it touches
  // global memory: the later, the more of its start-up the previous kernel hides.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    if (order.rows.list) AwaitPreviousKernelOnly();
    order.ForEachTile(body);
  }
};

struct TileMaps {
  RowMaps operands[2];  // a and b.
  CUtensorMap a_scale, out;
};

template <TileShape kShape>
class TileRing {
 public:
  static_assert(sizeof(ScaleSlot<kShape>) == kShape.scale_slot_bytes());
  static constexpr int kStageBytes = kShape.tile_bytes();
  static constexpr int kBOffset = kShape.rows * kBlockK;  // A stage has a's tile, then b's.

  __device__ TileRing(char* shared, int stages) : shared_(shared), stages_(stages) {}

  // A stage is free after this many arrivals for each consumer warp: its own, twice, or its own and
  // that of its peer in the pair. So setting up needs no parameter, and none is awaited.
  static constexpr int kArrivalsPerWarp = 2;

  // Each consumer warp, before PublishBarriers. Lanes would take turns, so warps share the work.
  __device__ void InitBarriers(int warp) const {
    constexpr int kWarps = kShape.consumer_warps();
    if (!cute::elect_one_sync()) return;
#pragma unroll
    for (int first = 0; first < kMaxTileStages; first += kWarps) {
      barriers(first + warp).full.init(2);  // The loaders of a and of b.
      barriers(first + warp).empty.init(kWarps * kArrivalsPerWarp);
    }
    if (warp < kScaleSlots) scale_slot(warp).full.init(32);
    if (warp == kScaleSlots) barriers(kMaxTileStages).full.init(1);
  }

  __device__ char* first_tiles() const { return shared_ + kTilesOffset; }
  __device__ ScaleSlot<kShape>& scale_slot(int slot) const {
    return reinterpret_cast<ScaleSlot<kShape>*>(shared_ + kShape.staging_bytes())[slot];
  }
  __device__ SplitSum<kShape.cols / 2> Splits(const SplitParts& parts) const {
    return {kShape.can_split() ? parts.splits : 1, kShape.can_split() ? parts.rank() : 0,
            first_tiles() + stages_ * kStageBytes, barriers(kMaxTileStages).full};
  }

  // The current stage.
  __device__ int stage() const { return position_.stage; }
  __device__ int offset() const { return position_.stage * kStageBytes; }
  __device__ sm90::StageBarriers& barriers() const { return barriers(position_.stage); }
  __device__ void AwaitEmpty() const { barriers().empty.wait(position_.phase ^ 1); }
  __device__ void AwaitFull() const { barriers().full.wait(position_.phase); }
  __device__ bool IsEmpty() const { return barriers().empty.test_wait(position_.phase ^ 1); }
  __device__ bool IsFull() const { return barriers().full.test_wait(position_.phase); }
  __device__ void Advance() { position_.Advance(stages_); }
  // Keeps the number of stages in a register, where the compiler would load it for each one.
  __device__ void PinStages() { asm("" : "+r"(stages_)); }

 private:
  static constexpr int kBarriersOffset = kShape.barriers_offset();
  static constexpr int kTilesOffset = kShape.tiles_offset();

  __device__ sm90::StageBarriers& barriers(int stage) const {
    return reinterpret_cast<sm90::StageBarriers*>(shared_ + kBarriersOffset)[stage];
  }

  char* shared_;
  int stages_;
  sm90::RingPosition position_;
};

}  // namespace warpkiln::fp8_gemm
