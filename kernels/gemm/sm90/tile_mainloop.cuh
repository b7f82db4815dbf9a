// The tile kernel's main loop for 16-bit operands. The tensor cores keep the whole sum.
#pragma once

#include "kernels/gemm/sm90/multiply.cuh"
#include "kernels/matmul/sm90/tile_kernel.cuh"

namespace warpkiln::matmul::halves {

template <int kRows, int kCols, bool kGated>
class TileMainloop : public Unassisted {
 public:
  static constexpr int kDepth = kStep, kProducerRegisters = 40;
  static constexpr bool kTakesKn = !kGated;
  static constexpr TileShape Shape() {
    return {.rows = kRows, .cols = kCols, .gated = kGated, .holds_result = true};
  }

  using Params = Encoding;

  __device__ TileMainloop(const TileParams& p, const Params& own, Ring ring, char* shared, int warp)
      : p_(p),
        encoding_(own),
        ring_(ring),
        release_(ring, p.order.pair),
        stages_(shared + kStagesOffset),
        warpgroup_(warp / 4) {}

  template <class Meanwhile>
  __device__ __forceinline__ void Run(OutputTile, int stages, float (&sum)[kCols / 2],
                                      Meanwhile meanwhile) {
    Multiply<false, kTakesKn>(encoding_, ring_, p_.stage_bytes,
                              stages_ + warpgroup_ * sm90::kWarpgroupRows * kRowBytes,
                              stages_ + kRows * kRowBytes, stages, sum, release_, meanwhile);
  }

 private:
  static constexpr int kStagesOffset = Shape().stages_offset();

  const TileParams& p_;
  const Encoding& encoding_;
  Ring ring_;
  StageRelease release_;
  sm90::TileDescriptor stages_;
  int warpgroup_;
};

template <int kRows, int kCols, bool kGated = false>
void AddTile(Table& table) {
  using Loop = TileMainloop<kRows, kCols, kGated>;
  table.push_back(TileVariant(Loop::Shape(), "", LaunchTile<Loop>));
}

template <int kRows, int... kCols>
void AddTiles(Table& table) {
  (AddTile<kRows, kCols>(table), ...);
}

}  // namespace warpkiln::matmul::halves
