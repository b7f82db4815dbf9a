// One thread's place in the ring of stages between a block's loaders and its consumers.
#pragma once

#include "kernels/device/sm90/barrier.cuh"

namespace warpkiln::matmul {

class Ring {
 public:
  __device__ Ring(void* barriers, int stages, int first_stage = 0)
      : barriers_(static_cast<sm90::StageBarriers*>(barriers)),
        stages_(stages),
        position_{first_stage} {}

  // Before PublishBarriers. The counts are the arrivals that fill the stage, and that free it.
  __device__ void Init(int stage, int fills, int frees) const {
    barriers_[stage].full.init(fills);
    barriers_[stage].empty.init(frees);
  }

  __device__ int stages() const { return stages_; }
  __device__ sm90::StageBarriers& operator[](int stage) const { return barriers_[stage]; }

  // The current stage.
  __device__ int stage() const { return position_.stage; }
  __device__ uint32_t phase() const { return position_.phase; }
  __device__ sm90::Barrier& full() const { return barriers_[stage()].full; }
  __device__ sm90::Barrier& empty() const { return barriers_[stage()].empty; }
  __device__ void AwaitFull() const { full().wait(phase()); }
  __device__ void AwaitEmpty() const { empty().wait(phase() ^ 1); }
  __device__ bool IsFull() const { return full().test_wait(phase()); }
  __device__ bool IsEmpty() const { return empty().test_wait(phase() ^ 1); }

  __device__ void Advance() { position_.Advance(stages_); }
  // By at most a lap.
  __device__ void Advance(int count) {
    if ((position_.stage += count) >= stages_) position_.stage -= stages_, position_.phase ^= 1;
  }

  // Keeps the number of stages in a register, where the compiler would load it for each one.
  __device__ void Pin() { asm("" : "+r"(stages_)); }

 private:
  sm90::StageBarriers* barriers_;
  int stages_;
  sm90::RingPosition position_;
};

// How a consumer warp frees stages, in its own block and in the one that shares its loads.
class StageRelease {
 public:
  // A stage is free after this many arrivals for each consumer warp: its own, twice, or its own and
  // that of its peer in the pair. So setting up needs no parameter, and none is awaited.
  static constexpr int kArrivalsPerWarp = 2;

  __device__ StageRelease(const Ring& ring, int pair)
      : first_empty_(cute::set_block_rank(
            cute::cast_smem_ptr_to_uint(&ring[0].empty),
            cute::block_rank_in_cluster() ^ (sm90::LaneIndex() == 1 && pair > 1))),
        arrivals_(sm90::LaneIndex() < pair ? kArrivalsPerWarp >> (pair - 1) : 0) {
    // Or the compiler works them out after each product.
    asm("" : "+r"(first_empty_), "+r"(arrivals_));
  }

  // A lane for each block, so that it takes one instruction.
  __device__ void operator()(int stage) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0], %1; "
        "}" ::"r"(first_empty_ + stage * uint32_t(sizeof(sm90::StageBarriers))),
        "r"(arrivals_)
        : "memory");
  }

 private:
  uint32_t first_empty_;  // The barrier on which this lane frees the first stage.
  uint32_t arrivals_;     // Of this lane.
};

}  // namespace warpkiln::matmul
