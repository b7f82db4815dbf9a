// The tile kernel's parameters, and the ring of stages between its producers and consumers.
#pragma once

#include <cuda.h>

#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/sm90/tile_scales.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/tile_order.cuh"

namespace warpkiln::fp8_gemm {

struct TileParams {
  CUtensorMap a_map, b_map, out_map;
  Operands op;
  TileOrder order;
  int split_starts[kMaxSplits + 1];
  int stages;
  int a_rows;  // Loaded for each tile: fewer than it has if M is small, as TMA pads slowly.
  bool store_by_tma;
  bool b_is_read_once;
  bool a_scale_has_quads;  // See ScaleSlot::Fill.
  bool keeps_in_step;      // A partial tile is multiplied whole.

  // This block's part of K, in blocks of K.
  __device__ int first_block() const { return split_starts[order.split_rank()]; }
  __device__ int end_block() const { return split_starts[order.split_rank() + 1]; }

  // Calls body(row tile, column tile's index). It must call AwaitPreviousKernel() before it
  // touches global memory: the later, the more of its start-up the previous kernel hides.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    if (order.rows.list) AwaitPreviousKernel();
    order.ForEachTile(body);
  }
};

template <TileShape kShape>
class TileRing {
 public:
  static_assert(sizeof(ScaleSlot<kShape>) == kShape.scale_slot_bytes());
  static constexpr int kStageBytes = kShape.tile_bytes();
  static constexpr int kBOffset = kShape.rows * kBlockK;  // A stage has a's tile, then b's.

  __device__ TileRing(char* shared, int stages)
      : tiles_(shared + kShape.staging_bytes()),
        scales_(reinterpret_cast<ScaleSlot<kShape>*>(tiles_ + stages * kStageBytes)),
        stages_(stages) {}

  // All threads, before PublishBarriers. A warp's lanes would take turns, so warps share the work.
  __device__ void InitBarriers(const TileOrder& order) const {
    constexpr int kWarps = kShape.threads() / 32;
    const int warp = sm90::WarpIndex();
    if (!cute::elect_one_sync()) return;
#pragma unroll 1
    for (int stage = warp; stage < stages_; stage += kWarps) {
      barriers(stage).full.init(2);  // The loaders of a and of b.
      barriers(stage).empty.init(kShape.consumer_warps() * order.cluster);
    }
    if (warp >= kWarps - kScaleSlots) scales_[kWarps - 1 - warp].full.init(32);
    if (warp == kWarps - kScaleSlots - 1) Splits(order).InitBarrier(kShape.consumer_warps());
  }

  __device__ char* first_tiles() const { return tiles_; }
  __device__ ScaleSlot<kShape>& scale_slot(int slot) const { return scales_[slot]; }
  __device__ SplitSum<kShape.cols / 2> Splits(const TileOrder& order) const {
    return {kShape.can_split() ? order.splits : 1, kShape.can_split() ? order.split_rank() : 0,
            &barriers(stages_ + 1), barriers(stages_).full};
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
  __device__ sm90::StageBarriers& barriers(int stage) const {
    return reinterpret_cast<sm90::StageBarriers*>(scales_ + kScaleSlots)[stage];
  }

  char* tiles_;
  ScaleSlot<kShape>* scales_;
  int stages_;
  sm90::RingPosition position_;
};

}  // namespace warpkiln::fp8_gemm
