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

  __device__ TileMainloop(TileRing<kShape> ring, int warp, int pair)
      : ring_(ring),
        a_(sm90::TileDescriptor(ring.first_tiles() + warp / 4 * sm90::kWarpgroupRows * kBlockK)
               .Pinned()),
        b_(sm90::TileDescriptor(ring.first_tiles() + ring.kBOffset).Pinned()),
        first_empty_(cute::set_block_rank(
            cute::cast_smem_ptr_to_uint(&ring.barriers().empty),
            cute::block_rank_in_cluster() ^ (sm90::LaneIndex() == 1 && pair > 1))),
        warp_(warp),
        arrivals_(sm90::LaneIndex() < pair ? ring.kArrivalsPerWarp >> (pair - 1) : 0) {
    asm(""
        : "+r"(first_empty_),
          "+r"(arrivals_));  // Or the compiler works them out after each product.
  }

  // Each tile starts with this.
  __device__ OutputTile AwaitTile() const {
    AwaitScales();
    return slot().tile();
  }

  // Adds `blocks` stages to `sum`. Only the tile's first `rows` rows need be multiplied.
  // meanwhile() is called once a stage, while a product runs.
  template <class Meanwhile>
  __device__ void Run(int blocks, int rows, Sum& sum, Meanwhile meanwhile) {
    if (warp_ / 4 * sm90::kWarpgroupRows >= rows) return Skip(blocks);
    Scales next;
    bool full = ring_.IsFull();
    if (kAhead) next.Read(slot(), 0, warp_);
#pragma unroll 1
    for (; blocks >= kBatch; blocks -= kBatch) {
      RunBlocks<kBatch>(0, blocks > kBatch, full, next, sum, meanwhile);
    }
    if (blocks == 0) return;
#pragma unroll 1
    for (int d = 0; d < blocks; ++d) RunBlocks<1>(d, false, full, next, sum, meanwhile);
    ReleaseScales();
  }

 private:
  using Slot = ScaleSlot<kShape>;
  static constexpr int kParts = kShape.parts(), kPartCols = kShape.cols / kParts;
  static constexpr int kBatch = Slot::kBatch;
  // Scales are read this many stages ahead. Two sets of row scales do not fit in registers.
  static constexpr int kAhead = !kShape.row_scales;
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

  // Takes the batch's stages from `first` on; `goes_on` if another batch follows. A step is one
  // part of one stage. ptxas serialises products that are in flight across a loop's back edge, so
  // they overlap only within this unrolled run.
  //
  // While a product runs there is time to spare, and none once it has ended. So that is when the
  // next stage's scales are read into `next`, and its barrier is tested into `full`.
  template <int kBlocks, class Meanwhile>
  __device__ __forceinline__ void RunBlocks(int first, bool goes_on, bool& full, Scales& next,
                                            Sum& sum, Meanwhile meanwhile) {
    constexpr int kSteps = kBlocks * kParts, kLag = kShape.overlaps();
    Product products[1 + kLag];
    Scales scales[kBlocks + 1];
    if (kAhead) scales[0] = next;
    int stages[kBlocks];
    // Narrow tiles have registers for the whole batch's scales, and read them in a few wide loads.
    constexpr bool kReadsAll = kShape.cols <= 64 && kBlocks == kBatch;
#pragma unroll
    for (int d = 1; kReadsAll && d < kBlocks; ++d) scales[d].Read(slot(), d, warp_);
#pragma unroll
    for (int step = 0; step < kSteps + kLag; ++step) {
      if (const int d = step / kParts, part = step % kParts; step < kSteps) {
        if (part == 0 && !full) ring_.AwaitFull();
        stages[d] = ring_.stage();
        Start(part, products[step % (1 + kLag)]);
        if (part == 0) meanwhile();
        if (part == kParts - 1) {
          if (!kReadsAll && d + kAhead < kBatch) {
            scales[d + kAhead].Read(slot(), first + d + kAhead, warp_);
          }
          if (d == kBatch - 1) {
            ReleaseScales();
            if (goes_on) AwaitScales();
            if (goes_on && kAhead) scales[kBlocks].Read(slot(), 0, warp_);
          }
          ring_.Advance();
          full = ring_.IsFull();
        }
      }
      if (const int done = step - kLag; done >= 0) {
        const int d = done / kParts, part = done % kParts;
        Product& product = products[done % (1 + kLag)];
        step < kSteps ? sm90::AwaitProduct<kLag>(product) : sm90::AwaitProduct<0>(product);
        if (part == kParts - 1) Release(stages[d]);
#pragma unroll
        for (int i = 0, at = part * kPartCols / 2; i < kPartCols / 2; ++i, ++at) {
          sum[at] = fmaf(scales[d][at], product[i], sum[at]);
        }
        if (kLag) sm90::PinRegisters(sum);  // Or the compiler puts those off, and spills.
      }
    }
    if (kAhead) next = scales[kBlocks];
  }

  __device__ void Skip(int blocks) {
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, ring_.Advance()) {
      if (block % kBatch == 0) {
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
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0], %1; "
        "}" ::"r"(first_empty_ + stage * uint32_t(sizeof(sm90::StageBarriers))),
        "r"(arrivals_)
        : "memory");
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
  uint32_t first_empty_;        // The barrier on which this lane frees the first stage.
  int warp_;
  uint32_t arrivals_;  // Of this lane.
};

}  // namespace warpkiln::fp8_gemm
