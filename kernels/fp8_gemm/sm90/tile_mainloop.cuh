// A consumer warp's loop over K for one output tile.
//
// The tensor cores keep only about 14 bits of a sum, so each product over 128 of K is scaled and
// added in float32. They would idle meanwhile, unless the warpgroup has already started its next
// product, or the other warpgroup is out of step with it.
#pragma once

#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/fp8_gemm/sm90/tile_ring.cuh"

namespace warpkiln::fp8_gemm {

// The column, within the tile, of a thread's accumulator i.
__device__ __forceinline__ int AccumulatorColumn(int i) {
  return i / 4 * 8 + sm90::LaneIndex() % 4 * 2 + i % 2;
}

template <TileShape kShape>
class TileMainloop {
 public:
  using Sum = float[kShape.cols / 2];

  __device__ TileMainloop(TileRing<kShape> ring, int warp, int cluster, int flags)
      : ring_(ring), warp_(warp), cluster_(cluster), flags_(flags) {
    if (kTakesTurns && warp_ >= 4) PassTurn();
  }
  __device__ ~TileMainloop() {
    if (kTakesTurns && warp_ < 4) TakeTurn();
  }

  // Adds `blocks` stages to `sum`. Only the tile's first `rows` rows are needed.
  __device__ void Run(int blocks, int rows, Sum& sum) {
    if (warp_ / 4 * sm90::kWarpgroupRows >= rows) return Skip(blocks);
    if constexpr (kShape.overlaps) {
      RunOverlapped(blocks, sum);
    } else {
      RunInTurns(blocks, kTakesTurns && rows > sm90::kWarpgroupRows && !(flags_ & 8), sum);
    }
  }

 private:
  using Control = typename TileRing<kShape>::Control;
  static constexpr int kPartCols = kShape.cols / kShape.parts(), kLastPart = kShape.parts() - 1;
  static constexpr bool kTakesTurns = !kShape.overlaps && kShape.rows > sm90::kWarpgroupRows;
  using Product = float[kPartCols / 2];

  // Left alone, two warpgroups fall into step: they share the tensor cores, then both leave them.
  __device__ void RunInTurns(int blocks, bool in_turns, Sum& sum) {
    bool full = false;
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      if (!full) ring_.AwaitFull();
      Control& control = ring_.control();
#pragma unroll
      for (int part = 0; part <= kLastPart; ++part) {
        Product product;
        if (in_turns) TakeTurn();
        Start(part, product);
        if (in_turns) PassTurn();
        if (part == kLastPart) full = ring_.IsFull();
        Finish<0>(part, control, product, sum);
      }
    }
  }

  // ptxas serialises products that are in flight across a loop's back edge, so the overlap runs in
  // unrolled batches.
  __device__ void RunOverlapped(int blocks, Sum& sum) {
    constexpr int kBatch = 4;
#pragma unroll 1
    for (; blocks >= kBatch; blocks -= kBatch) RunBatch<kBatch * kShape.parts()>(sum);
#pragma unroll 1
    for (; blocks > 0; --blocks) RunBatch<kShape.parts()>(sum);
  }

  // A step is one part of one stage.
  template <int kSteps>
  __device__ __forceinline__ void RunBatch(Sum& sum) {
    constexpr int kParts = kShape.parts();
    Product products[2];
    Control* controls[2];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step % kParts == 0) ring_.AwaitFull();
      controls[step % 2] = &ring_.control();
      Start(step % kParts, products[step % 2]);
      if (const int last = step - 1; last >= 0)
        Finish<1>(last % kParts, *controls[last % 2], products[last % 2], sum);
    }
    Finish<0>(kLastPart, *controls[(kSteps - 1) % 2], products[(kSteps - 1) % 2], sum);
  }

  __device__ void Skip(int blocks) {
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, ring_.Advance()) {
      ring_.AwaitFull();
      Release(ring_.control());
    }
  }

  // The last part also moves on to the next stage.
  __device__ void Start(int part, Product& product) {
    const auto stage = sm90::TileDescriptor(ring_.first_tiles()) + ring_.offset();
    sm90::StartE4m3Product(stage + warp_ / 4 * sm90::kWarpgroupRows * kBlockK,
                           stage + (ring_.kBOffset + part * kPartCols * kBlockK), product);
    if (part == kLastPart) ring_.Advance();
  }

  // kPending products were started after this one. The last part also frees the stage.
  template <int kPending>
  __device__ void Finish(int part, Control& control, Product& product, Sum& sum) const {
    const float* a_scale = control.a_scale + warp_ * sm90::kWarpRows + sm90::LaneIndex() / 4;
    // Most of these are equal, and the compiler keeps one register for each distinct value.
    Product scale;
#pragma unroll
    for (int i = 0; i < kPartCols / 2; ++i) {
      const int column = part * kPartCols + (kShape.row_scales ? AccumulatorColumn(i) : i / 4 * 8);
      scale[i] = a_scale[i / 2 % 2 * 8] * control.b_scale[column / kShape.scale_cols()];
    }
    sm90::AwaitProduct<kPending>(product);
    if (part == kLastPart) Release(control);
    float* part_sum = sum + part * kPartCols / 2;
#pragma unroll
    for (int i = 0; i < kPartCols / 2; ++i) part_sum[i] = fmaf(scale[i], product[i], part_sum[i]);
  }

  // In each block that loads for this one.
  __device__ void Release(Control& control) const {
    __syncwarp();
    control.empty.arrive(sm90::LaneIndex(), sm90::LaneIndex() < cluster_);
  }

  __device__ void TakeTurn() const { cutlass::arch::NamedBarrier::sync(256, warp_ / 4); }
  __device__ void PassTurn() const { cutlass::arch::NamedBarrier::arrive(256, 1 - warp_ / 4); }

  TileRing<kShape> ring_;
  int warp_, cluster_, flags_;
};

}  // namespace warpkiln::fp8_gemm
