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
        first_empty_(cute::set_block_rank(
            cute::cast_smem_ptr_to_uint(&ring.barriers().empty),
            cute::block_rank_in_cluster() ^ (sm90::LaneIndex() == 1 && cluster > 1))),
        warp_(warp),
        releases_(sm90::LaneIndex() < cluster) {
    asm("" : "+r"(first_empty_));  // Or the compiler works it out anew after each product.
  }

  // Adds `blocks` stages to `sum`. Only the tile's first `rows` rows need be multiplied.
  __device__ void Run(int blocks, int rows, Sum& sum) {
    if (warp_ / 4 * sm90::kWarpgroupRows >= rows) return Skip(blocks);
    Scales first;
    if (!kShape.row_scales) {
      AwaitScales();
      first.Read(slot(), 0, warp_);
    }
    bool full = false;
#pragma unroll 1
    for (; blocks >= Slot::kBatch; blocks -= Slot::kBatch) {
      if (kShape.row_scales) {  // Two sets of those do not fit in registers.
        AwaitScales();
        first.Read(slot(), 0, warp_);
      }
      if (!full) ring_.AwaitFull();
      // While a product runs there is time to spare, and none once it has ended.
      bool filled = false;
      full = RunBlocks<Slot::kBatch>(first, sum, [&](int steps_left) {
        if (steps_left == 1 && !kShape.row_scales) filled = NextScalesAreThere();
        if (steps_left > 0) return;
        ReleaseScales();
        if (kShape.row_scales || blocks == Slot::kBatch) return;
        if (!filled) AwaitScales();
        first.Read(slot(), 0, warp_);
      });
    }
    if (blocks == 0) return;
    AwaitScales();
#pragma unroll 1
    for (int d = 0; d < blocks; ++d) {
      first.Read(slot(), d, warp_);
      if (!full) ring_.AwaitFull();
      full = RunBlocks<1>(first, sum, [](int) {});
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
      for (int i : {0, 1}) a[i] = slot.a(warp * sm90::kWarpRows + lane / 4 + 8 * i, d);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        b[i] = slot.b(kShape.row_scales ? i / 2 * 8 + lane % 4 * 2 + i % 2 : i, d);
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
  // edge, so they overlap only within this unrolled run. Returns whether the next stage is full.
  template <int kBlocks, class AfterStart>
  __device__ __forceinline__ bool RunBlocks(Scales first, Sum& sum, AfterStart after_start) {
    constexpr int kSteps = kBlocks * kParts, kLag = kShape.overlaps();
    Product products[1 + kLag];
    Scales scales[kBlocks] = {first};
    // A load behind a running product waits for it, so narrow tiles read all their scales now.
    constexpr bool kReadsAhead = kShape.cols <= 64;
#pragma unroll
    for (int d = 1; kReadsAhead && d < kBlocks; ++d) scales[d].Read(slot(), d, warp_);
    int stages[kBlocks];
    bool next_is_full;
#pragma unroll
    for (int step = 0; step < kSteps + kLag; ++step) {
      if (const int d = step / kParts, part = step % kParts; step < kSteps) {
        if (part == 0 && d > 0) {
          // Before the product: a load issued behind it would hold up its later instructions.
          if (!kReadsAhead) scales[d].Read(slot(), d, warp_);
          ring_.AwaitFull();
        }
        stages[d] = ring_.stage();
        Start(part, products[step % (1 + kLag)]);
        if (part == kParts - 1) ring_.Advance();
        after_start(kSteps - 1 - step);
      }
      if (const int done = step - kLag; done >= 0) {
        const int d = done / kParts, part = done % kParts;
        Product& product = products[done % (1 + kLag)];
        step < kSteps ? sm90::AwaitProduct<kLag>(product) : sm90::AwaitProduct<0>(product);
        if (part == kParts - 1) Release(stages[d]);
        if (done == kSteps - 1) next_is_full = ring_.IsFull();
#pragma unroll
        for (int i = 0, at = part * kPartCols / 2; i < kPartCols / 2; ++i, ++at) {
          sum[at] = fmaf(scales[d][at], product[i], sum[at]);
        }
      }
    }
    return next_is_full;
  }

  __device__ void Skip(int blocks) {
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, ring_.Advance()) {
      if (block % Slot::kBatch == 0) {
        AwaitScales();
        ReleaseScales();
      }
      ring_.AwaitFull();
      Release(ring_.stage());
    }
  }

  __device__ void Start(int part, Product& product) const {
    sm90::StartE4m3Product(a_ + ring_.offset(), b_ + ring_.offset() + part * kPartCols * kBlockK,
                           product);
  }

  // In each block that loads for this one: a lane for each, so that it takes one instruction.
  __device__ void Release(int stage) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::
            "r"(first_empty_ + stage * uint32_t(sizeof(sm90::StageBarriers))),
        "r"(uint32_t(releases_))
        : "memory");
  }

  __device__ Slot& slot() const { return ring_.scale_slot(batch_.stage); }
  __device__ void AwaitScales() const { slot().full.wait(batch_.phase); }
  __device__ bool NextScalesAreThere() const {
    sm90::RingPosition next = batch_;
    next.Advance(kScaleSlots);
    return ring_.scale_slot(next.stage).full.test_wait(next.phase);
  }
  __device__ void ReleaseScales() {
    Slot::Release(batch_.stage);
    batch_.Advance(kScaleSlots);
  }

  TileRing<kShape> ring_;
  sm90::RingPosition batch_;
  sm90::TileDescriptor a_, b_;  // In the first stage.
  uint32_t first_empty_;        // The barrier on which this lane frees the first stage.
  int warp_;
  bool releases_;
};

}  // namespace warpkiln::fp8_gemm
