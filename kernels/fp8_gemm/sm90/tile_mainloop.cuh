// The tile kernel's main loop for FP8.
//
// The tensor cores keep only about 14 bits of a sum, so each product over 128 of K is scaled and
// added in float32. Where registers allow, the next product runs meanwhile.
#pragma once

#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/fp8_gemm/sm90/tile_scales.cuh"

namespace warpkiln::matmul::fp8 {

template <int kRows, int kCols, bool kGated, bool kRowScales, bool kRequantizes = false>
class TileMainloop {
  static constexpr TileGeometry Geometry() {
    return {kRows, kCols, kGated, kRowScales, kRequantizes};
  }
  using Slot = ScaleSlot<Geometry()>;
  using Sum = float[kCols / 2];
  static constexpr int kBatch = Slot::kBatch;

 public:
  static constexpr int kDepth = kBlockK, kProducerRegisters = Geometry().producer_registers();
  static constexpr bool kTakesKn = false;
  static consteval TileShape Shape() { return Geometry().shape(); }

  struct Params {
    Params(const Operands& op, const Schedule& schedule)
        // Every block asks for the same few lines, row by row, which only a long product makes up
        // for. A box must start at a multiple of 16 bytes.
        : a_scale_by_tma(kRows == 128 && op.m > 128 && op.k_blocks() >= 12 &&
                         op.a_scale.dtype == DType::kFloat32 && TmaCanAddress(op.a_scale) &&
                         (schedule.splits == 1 || op.k_blocks() % (4 * schedule.splits) == 0)),
          // A block that hurries through a group's last rows gets so far ahead of those that share
          // its weights that, with a long K, they leave L2 in between.
          keeps_in_step(op.experts && op.k >= 4096 && !StreamsWeights(op)),
          scales{op.m,       op.n,      op.k_blocks(), op.b_scale_shift(), op.epilogue.order,
                 op.a_scale, op.b_scale} {}

    bool a_scale_by_tma;
    bool keeps_in_step;  // A partial tile is multiplied whole.
    ScaleSource scales;
  };

  struct Maps {
    Maps(const Operands& op, const Params& own) {
      const TmaBox box{std::min(kRows, op.max_group_rows), kBatch, false};
      if (own.a_scale_by_tma) a_scale = MakeTensorMap(op.a_scale, op.m, op.k_blocks(), box);
    }
    __device__ void Prefetch() const { sm90::PrefetchTensorMap(a_scale); }

    CUtensorMap a_scale{};
  };

  static __device__ void InitBarriers(char* shared, int warp) {
    if (warp < kScaleSlots) SlotOf(shared, warp).full.init(32);
  }

  // One warp for each slot of scales.
  static __device__ void Assist(const TileParams& p, const Params& own, const Maps& maps,
                                char* shared, int slot) {
    sm90::RingPosition batch;
    bool in_use = false;
    const int first_block = p.k_parts.first(), end_block = first_block + p.k_parts.count();
    const int a_rows = p.feeds[0].rows;
    p.template ForEachTile<kCols>([&](OutputTile tile) {
#pragma unroll 1
      for (int block = first_block; block < end_block; block += kBatch) {
        if (batch.stage == slot) {
          // TMA pads slowly, so it takes only whole boxes.
          const bool by_tma = kRows == 128 && own.a_scale_by_tma &&
                              tile.row <= own.scales.m - a_rows &&
                              block + kBatch <= own.scales.k_blocks;
          SlotOf(shared, slot)
              .Fill(own.scales, by_tma ? &maps.a_scale : nullptr, a_rows, tile, block, slot,
                    in_use);
          in_use = true;
        }
        batch.Advance(kScaleSlots);
      }
    });
  }

  __device__ TileMainloop(const TileParams& p, const Params& own, Ring ring, char* shared, int warp)
      : own_(own),
        shared_(shared),
        ring_(ring),
        release_(ring, p.order.pair),
        a_(sm90::TileDescriptor(shared + kStagesOffset + warp / 4 * sm90::kWarpgroupRows * kBlockK)
               .Pinned()),
        b_(sm90::TileDescriptor(shared + kStagesOffset + kRows * kBlockK).Pinned()),
        warp_(warp) {}

  // The warp that sent the scales has seen the previous kernel end, and knows the tile.
  __device__ OutputTile Await(OutputTile) const {
    AwaitScales();
    return slot().tile();
  }

  template <class Meanwhile>
  __device__ __forceinline__ void Run(OutputTile tile, int blocks, Sum& sum, Meanwhile meanwhile) {
#pragma unroll
    for (float& value : sum) value = 0;
    const int rows = own_.keeps_in_step ? kRows : sm90::Uniform(tile.end_row - tile.row);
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
  static_assert(sizeof(Slot) == Geometry().scale_slot_bytes());
  static constexpr int kParts = Geometry().parts(), kPartCols = kCols / kParts;
  static constexpr int kSlotsOffset = Shape().own_offset(), kStagesOffset = Shape().stages_offset();
  static constexpr int kStageBytes = Shape().stage_bytes(false);
  // Scales are read this many stages ahead. Two sets of row scales do not fit in registers.
  static constexpr int kAhead = !kRowScales;
  using Product = float[kPartCols / 2];

  // A thread's scales for one block of K.
  struct Scales {
    static constexpr int kCount = kRowScales ? kCols / 4 : Geometry().b_scales();
    float a[2], b[kCount];

    __device__ void Read(const Slot& slot, int d, int warp) {
      const int lane = sm90::LaneIndex();
      for (int i : {0, 1}) a[i] = slot.a(warp * sm90::kWarpRows + lane / 4 + 8 * i, d);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        b[i] = slot.b(kRowScales ? i / 2 * 8 + lane % 4 * 2 + i % 2 : i, d);
      }
    }
    // Of accumulator i. The compiler computes each distinct product once.
    __device__ float operator[](int i) const {
      return a[i / 2 % 2] * b[kRowScales ? i / 4 * 2 + i % 2 : Slot::IndexOf(i / 4 * 8)];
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
    constexpr int kSteps = kBlocks * kParts, kLag = Geometry().overlaps();
    Product products[1 + kLag];
    Scales scales[kBlocks + 1];
    if (kAhead) scales[0] = next;
    int stages[kBlocks];
    // Narrow tiles have registers for the whole batch's scales, and read them in a few wide loads.
    constexpr bool kReadsAll = kCols <= 64 && kBlocks == kBatch;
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
        if (part == kParts - 1) release_(stages[d]);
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
      release_(ring_.stage());
    }
  }

  __device__ void Start(int part, Product& product) const {
    const int offset = ring_.stage() * kStageBytes;
    sm90::StartE4m3Product(a_ + offset, b_ + offset + part * kPartCols * kBlockK, product);
  }

  static __device__ Slot& SlotOf(char* shared, int slot) {
    return reinterpret_cast<Slot*>(shared + kSlotsOffset)[slot];
  }
  __device__ Slot& slot() const { return SlotOf(shared_, batch_.stage); }
  __device__ void AwaitScales() const { slot().full.wait(batch_.phase); }
  __device__ void ReleaseScales() {
    Slot::Release(batch_.stage);
    batch_.Advance(kScaleSlots);
  }

  const Params& own_;
  char* shared_;
  Ring ring_;
  StageRelease release_;
  sm90::RingPosition batch_;
  sm90::TileDescriptor a_, b_;  // In the first stage.
  int warp_;
};

template <int kRows, int kCols, bool kGated = false, bool kRowScales = false>
void AddTile(Table& table) {
  table.push_back(Fp8TileVariant({kRows, kCols, kGated, kRowScales},
                                 LaunchTile<TileMainloop<kRows, kCols, kGated, kRowScales>>));
}

template <int kRows, int... kCols>
void AddTiles(Table& table) {
  (AddTile<kRows, kCols>(table), ...);
}

}  // namespace warpkiln::matmul::fp8
