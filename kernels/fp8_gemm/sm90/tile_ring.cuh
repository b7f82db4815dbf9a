// The tile kernel's parameters, and the ring of stages between its producers and consumers.
#pragma once

#include <cuda.h>

#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/sm90/tile_scales.cuh"
#include "kernels/matmul/sm90/tile_order.cuh"

namespace warpkiln::fp8_gemm {

struct TileParams {
  CUtensorMap a_map, b_map, out_map;
  Operands op;
  TileOrder order;
  int stages;
  int a_rows;  // Loaded for each tile: fewer than it has if M is small, as TMA pads slowly.
  bool store_by_tma;
  bool b_is_read_once;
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

  // All threads.
  __device__ void InitBarriers(int cluster) const {
    if (threadIdx.x < stages_) {
      barriers(threadIdx.x).full.init(2);  // The loaders of a and of b.
      barriers(threadIdx.x).empty.init(kShape.consumer_warps() * cluster);
    }
    if (threadIdx.x < kScaleSlots) scales_[threadIdx.x].full.init(32);
    sm90::PublishBarriers(cluster > 1);
  }

  __device__ char* first_tiles() const { return tiles_; }
  __device__ ScaleSlot<kShape>& scale_slot(int slot) const { return scales_[slot]; }

  // The current stage.
  __device__ int offset() const { return position_.stage * kStageBytes; }
  __device__ sm90::StageBarriers& barriers() const { return barriers(position_.stage); }
  __device__ void AwaitEmpty() const { barriers().empty.wait(position_.phase ^ 1); }
  __device__ void AwaitFull() const { barriers().full.wait(position_.phase); }
  __device__ bool IsFull() const { return barriers().full.test_wait(position_.phase); }
  __device__ void Advance() { position_.Advance(stages_); }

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
