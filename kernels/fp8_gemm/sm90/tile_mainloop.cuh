// A consumer warp's loop over K for one output tile.
//
// The tensor cores keep only about 14 bits of a sum, so each product over 128 of K is scaled and
// added in float32. Where registers allow, the next product runs meanwhile.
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

  __device__ TileMainloop(TileRing<kShape> ring, int warp, int cluster)
      : ring_(ring), warp_(warp), cluster_(cluster) {}

  // Adds `blocks` stages to `sum`. Only the tile's first `rows` rows are needed.
  __device__ void Run(int blocks, int rows, Sum& sum) {
    const bool idle = warp_ / 4 * sm90::kWarpgroupRows >= rows;
#pragma unroll 1
    for (; blocks > 0; blocks -= Scales::kBatch, batch_.Advance(kScaleSlots)) {
      Scales& scales = ring_.scale_slot(batch_.stage);
      const int count = min(blocks, Scales::kBatch);
      scales.full.wait(batch_.phase);
      int d = 0;
#pragma unroll 1
      for (; idle && d < count; ++d, ring_.Advance()) {
        ring_.AwaitFull();
        Release(ring_.barriers());
      }
#pragma unroll 1
      for (; d + kUnrolled <= count; d += kUnrolled) RunBlocks<kUnrolled>(scales, d, sum);
#pragma unroll 1
      for (; d < count; ++d) RunBlocks<1>(scales, d, sum);
      __syncwarp();
      if (sm90::LaneIndex() == 0) scales.empty.arrive();
    }
  }

 private:
  using Scales = ScaleSlot<kShape>;
  static constexpr int kParts = kShape.parts(), kPartCols = kShape.cols / kParts;
  // ptxas serialises products that are in flight across a loop's back edge, so they overlap only
  // within an unrolled run.
  static constexpr int kUnrolled = std::min(Scales::kBatch, 4);
  using Product = float[kPartCols / 2];

  // A step is one part of one stage.
  template <int kBlocks>
  __device__ __forceinline__ void RunBlocks(const Scales& scales, int first, Sum& sum) {
    constexpr int kSteps = kBlocks * kParts, kLag = kShape.overlaps;
    Product products[1 + kLag];
    sm90::StageBarriers* stages[kBlocks];
#pragma unroll
    for (int step = 0; step < kSteps + kLag; ++step) {
      if (step < kSteps) {
        if (step % kParts == 0) {
          ring_.AwaitFull();
          stages[step / kParts] = &ring_.barriers();
        }
        Start(step % kParts, products[step % (1 + kLag)]);
        if (step % kParts == kParts - 1) ring_.Advance();
      }
      if (const int done = step - kLag; done >= 0) {
        const int d = done / kParts, part = done % kParts;
        Product& product = products[done % (1 + kLag)];
        Product scale;
        ReadScales(scales, first + d, part, scale);
        step < kSteps ? sm90::AwaitProduct<kLag>(product) : sm90::AwaitProduct<0>(product);
        if (part == kParts - 1) Release(*stages[d]);
        float* to = sum + part * kPartCols / 2;
#pragma unroll
        for (int i = 0; i < kPartCols / 2; ++i) to[i] = fmaf(scale[i], product[i], to[i]);
      }
    }
  }

  __device__ void Start(int part, Product& product) const {
    const auto stage = sm90::TileDescriptor(ring_.first_tiles()) + ring_.offset();
    sm90::StartE4m3Product(stage + warp_ / 4 * sm90::kWarpgroupRows * kBlockK,
                           stage + (ring_.kBOffset + part * kPartCols * kBlockK), product);
  }

  // Most of these are equal, and the compiler keeps one register for each distinct value.
  __device__ void ReadScales(const Scales& scales, int d, int part, Product& scale) const {
    const float* a = scales.a[d] + warp_ * sm90::kWarpRows + sm90::LaneIndex() / 4;
#pragma unroll
    for (int i = 0; i < kPartCols / 2; ++i) {
      const int column = part * kPartCols + (kShape.row_scales ? AccumulatorColumn(i) : i / 4 * 8);
      scale[i] = a[i / 2 % 2 * 8] * scales.b[d][column / kShape.scale_cols()];
    }
  }

  // In each block that loads for this one.
  __device__ void Release(sm90::StageBarriers& stage) const {
    stage.empty.arrive(sm90::LaneIndex(), sm90::LaneIndex() < cluster_);
  }

  TileRing<kShape> ring_;
  sm90::RingPosition batch_;
  int warp_, cluster_;
};

}  // namespace warpkiln::fp8_gemm
