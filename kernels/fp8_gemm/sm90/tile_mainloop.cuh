// A consumer warp's loop over K for one output tile.
//
// The tensor cores keep only about 14 bits of a sum, so each product over 128 of K is scaled and
// added in float32. Where registers allow, the next product runs meanwhile.
#pragma once

#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/fp8_gemm/sm90/tile_ring.cuh"

namespace warpkiln::fp8_gemm {

template <TileShape kShape>
class TileMainloop {
 public:
  using Sum = float[kShape.cols / 2];

  __device__ TileMainloop(TileRing<kShape> ring, int warp, int cluster)
      : ring_(ring),
        a_(sm90::TileDescriptor(ring.first_tiles() + warp / 4 * sm90::kWarpgroupRows * kBlockK)
               .Pinned()),
        b_(sm90::TileDescriptor(ring.first_tiles() + ring.kBOffset).Pinned()),
        warp_(warp),
        paired_(cluster > 1) {}

  // Adds `blocks` stages to `sum`. Only the tile's first `rows` rows are needed.
  __device__ void Run(int blocks, int rows, Sum& sum) {
    if (warp_ / 4 * sm90::kWarpgroupRows >= rows) return Skip(blocks);
    Scales first;
    bool ready = false;
#pragma unroll 1
    for (; blocks >= Slot::kBatch; blocks -= Slot::kBatch) {
      if (!ready) {
        AwaitScales();
        first.Read(slot(), 0, warp_);
        ring_.AwaitFull();
      }
      RunBlocks<Slot::kBatch>(first, sum, [&] {
        // While the last product runs there is time to spare, and none once it has ended.
        ReleaseScales();
        if (kShape.row_scales) return;  // Two sets of those do not fit in registers.
        ready = slot().full.test_wait(batch_.phase) & ring_.IsFull();
        if (ready) first.Read(slot(), 0, warp_);
      });
    }
    if (blocks == 0) return;
    AwaitScales();
#pragma unroll 1
    for (int d = 0; d < blocks; ++d) {
      first.Read(slot(), d, warp_);
      ring_.AwaitFull();
      RunBlocks<1>(first, sum, [] {});
    }
    ReleaseScales();
  }

 private:
  using Slot = ScaleSlot<kShape>;
  static constexpr int kParts = kShape.parts(), kPartCols = kShape.cols / kParts;
  using Product = float[kPartCols / 2];

  // A thread's scales for one block of K.
  struct Scales {
    static constexpr int kCount = kShape.row_scales ? kShape.cols / 4 : kShape.b_scales();
    float a[2], b[kCount];

    __device__ void Read(const Slot& slot, int d, int warp) {
      const int lane = sm90::LaneIndex();
      for (int i : {0, 1}) a[i] = slot.a[d][warp * sm90::kWarpRows + lane / 4 + 8 * i];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        b[i] = slot.b[d][kShape.row_scales ? i / 2 * 8 + lane % 4 * 2 + i % 2 : i];
      }
    }
    // Of accumulator i. The compiler computes each distinct product once.
    __device__ float operator[](int i) const {
      return a[i / 2 % 2] *
             b[kShape.row_scales ? i / 4 * 2 + i % 2 : i / 4 * 8 / kShape.scale_cols()];
    }
  };

  // The first stage is full and has the scales `first`; any others follow it in the batch. A step
  // is one part of one stage. ptxas serialises products that are in flight across a loop's back
  // edge, so they overlap only within this unrolled run.
  template <int kBlocks, class AfterLastStart>
  __device__ __forceinline__ void RunBlocks(Scales first, Sum& sum,
                                            AfterLastStart after_last_start) {
    constexpr int kSteps = kBlocks * kParts, kLag = kShape.overlaps();
    Product products[1 + kLag];
    Scales scales[kBlocks] = {first};
    sm90::StageBarriers* stages[kBlocks];
#pragma unroll
    for (int step = 0; step < kSteps + kLag; ++step) {
      if (const int d = step / kParts, part = step % kParts; step < kSteps) {
        if (part == 0 && d > 0) {
          // Before the product: a load issued behind it would hold up its later instructions.
          scales[d].Read(slot(), d, warp_);
          ring_.AwaitFull();
        }
        stages[d] = &ring_.barriers();
        Start(part, products[step % (1 + kLag)]);
        if (part == kParts - 1) ring_.Advance();
        if (step == kSteps - 1) after_last_start();
      }
      if (const int done = step - kLag; done >= 0) {
        const int d = done / kParts, part = done % kParts;
        Product& product = products[done % (1 + kLag)];
        step < kSteps ? sm90::AwaitProduct<kLag>(product) : sm90::AwaitProduct<0>(product);
        if (part == kParts - 1) Release(*stages[d]);
#pragma unroll
        for (int i = 0, at = part * kPartCols / 2; i < kPartCols / 2; ++i, ++at) {
          sum[at] = fmaf(scales[d][at], product[i], sum[at]);
        }
      }
    }
  }

  __device__ void Skip(int blocks) {
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, ring_.Advance()) {
      if (block % Slot::kBatch == 0) {
        AwaitScales();
        ReleaseScales();
      }
      ring_.AwaitFull();
      Release(ring_.barriers());
    }
  }

  __device__ void Start(int part, Product& product) const {
    sm90::StartE4m3Product(a_ + ring_.offset(), b_ + ring_.offset() + part * kPartCols * kBlockK,
                           product);
  }

  // In each block that loads for this one.
  __device__ void Release(sm90::StageBarriers& stage) const {
    if (sm90::LaneIndex() == 0) stage.empty.arrive();
    stage.empty.arrive(~blockIdx.x & 1, paired_ && sm90::LaneIndex() == 0);
  }

  __device__ Slot& slot() const { return ring_.scale_slot(batch_.stage); }
  __device__ void AwaitScales() const { slot().full.wait(batch_.phase); }
  __device__ void ReleaseScales() {
    Slot::Release(batch_.stage);
    batch_.Advance(kScaleSlots);
  }

  TileRing<kShape> ring_;
  sm90::RingPosition batch_;
  sm90::TileDescriptor a_, b_;  // In the first stage.
  int warp_;
  bool paired_;
};

}  // namespace warpkiln::fp8_gemm
