// The tile kernel's parameters, and the ring of stages between its producers and consumers.
#pragma once

#include <cuda.h>

#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/sm90/tile_shape.h"
#include "kernels/matmul/sm90/tile_order.cuh"

namespace warpkiln::fp8_gemm {

struct TileParams {
  CUtensorMap a_map, b_map, out_map;
  Operands op;
  TileOrder order;
  int stages;
  int a_rows;  // Loaded for each tile: fewer than it has if M is small, as TMA pads slowly.
  bool store_by_tma;
  int flags;
};

template <TileShape kShape>
class TileRing {
 public:
  struct alignas(16) Control : sm90::StageBarriers {
    float a_scale[kShape.rows];
    float b_scale[kShape.b_scales()];
  };
  static_assert(sizeof(Control) == kShape.control_bytes());

  static constexpr int kStageBytes = kShape.tile_bytes();
  static constexpr int kBOffset = kShape.rows * kBlockK;  // A stage has a's tile, then b's.

  __device__ TileRing(char* shared, int stages)
      : tiles_(shared + kShape.staging_bytes()),
        controls_(reinterpret_cast<Control*>(tiles_ + stages * kStageBytes)),
        stages_(stages) {}

  // All threads.
  __device__ void InitBarriers(int cluster) const {
    if (threadIdx.x < stages_) {
      controls_[threadIdx.x].full.init(1 + 32);  // The tile loader, and the scale loader's lanes.
      controls_[threadIdx.x].empty.init(kShape.consumer_warps() * cluster);
    }
    sm90::PublishBarriers(cluster > 1);
  }

  __device__ char* first_tiles() const { return tiles_; }
  __device__ int offset() const { return position_.stage * kStageBytes; }
  __device__ Control& control() const { return controls_[position_.stage]; }

  __device__ void AwaitEmpty() const { control().empty.wait(position_.phase ^ 1); }
  __device__ void AwaitFull() const { control().full.wait(position_.phase); }
  __device__ bool IsFull() const { return control().full.test_wait(position_.phase); }
  __device__ void Advance() { position_.Advance(stages_); }

 private:
  char* tiles_;
  Control* controls_;
  int stages_;
  sm90::RingPosition position_;
};

}  // namespace warpkiln::fp8_gemm
