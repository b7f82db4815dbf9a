// The tile kernel's main loop for FP8 operands whose scales do not change along K.
//
// The whole sum stays in the tensor cores, which is faster and less exact than adding each 128 of K
// in float32. A lane fetches a few of the columns' scales as a tile starts, and hands them round as
// it ends.
#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/sm90/multiply.cuh"
#include "kernels/matmul/sm90/tile_kernel.cuh"

namespace warpkiln::matmul::fp8 {

template <int kRows, int kCols, bool kGated>
class WholeSumLoop : public Unassisted {
 public:
  static constexpr int kDepth = kRowBytes, kProducerRegisters = 40;
  static constexpr bool kTakesKn = false;
  static constexpr TileShape Shape() {
    return {.rows = kRows, .cols = kCols, .gated = kGated, .holds_result = true};
  }

  struct Params {
    Params(const Operands& op, const Schedule&)
        : n(op.n),
          b_shift(op.b_scale_shift()),
          order(op.epilogue.order),
          a(op.a_scale),
          b(op.b_scale) {}

    int n, b_shift;
    RowOrder order;
    Matrix a;
    MatrixStack b;
  };

  __device__ WholeSumLoop(const TileParams& p, const Params& own, Ring ring, char* shared, int warp)
      : own_(own),
        ring_(ring),
        release_(ring, p.order.pair),
        stages_(shared + kStagesOffset),
        warp_(warp) {}

  template <class Meanwhile>
  __device__ __forceinline__ void Run(OutputTile tile, int stages, float (&sum)[kCols / 2],
                                      Meanwhile meanwhile) {
    const int lane = LateLaneIndex();
    const auto first_of = [](const Matrix& scales, int row) {
      return static_cast<const float*>(scales.data)[row * scales.row_stride];
    };
    float a_scales[2], b_scales[CeilDiv(kCols, 32)];
    for (int i : {0, 1}) {
      const int row = tile.row + warp_ * sm90::kWarpRows + lane / 4 + 8 * i;
      a_scales[i] = first_of(own_.a, min(row, tile.end_row - 1));
    }
#pragma unroll
    for (int i = 0; i < CeilDiv(kCols, 32); ++i) {
      const int col = min(tile.col + 32 * i + lane, own_.n - 1);
      b_scales[i] = first_of(own_.b[tile.layer], (kGated ? own_.order[col] : col) >> own_.b_shift);
    }
    __builtin_assume(stages > 0);
    MultiplyAs<__nv_fp8_e4m3, Major::K, Major::K, true>(
        ring_, kStageBytes, stages_ + warp_ / 4 * sm90::kWarpgroupRows * kRowBytes,
        stages_ + kRows * kRowBytes, stages, sum_, release_, meanwhile);
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      const int first = i / 2 * 4 + i % 2;
      const float b = __shfl_sync(~0u, b_scales[i / 8], i / 2 % 4 * 8 + lane % 4 * 2 + i % 2);
      for (int below : {0, 1}) {
        const int at = first + 2 * below;
        sum[at] = sum_[at] *= a_scales[below] * b;
      }
    }
  }

 private:
  static constexpr int kStagesOffset = Shape().stages_offset();
  static constexpr int kStageBytes = Shape().stage_bytes(false);

  const Params& own_;
  Ring ring_;
  StageRelease release_;
  sm90::TileDescriptor stages_;
  int warp_;
  // They pass from tile to tile, unread. Otherwise ptxas would scale them into further registers.
  float sum_[kCols / 2] = {};
};

static const char* Refusal(const Problem& problem, const DeviceFacts&) {
  if (problem.experts) return "it serves no groups";
  if (!problem.scales_span_k || !problem.scales_are_float32) {
    return "each row of a and of b must have just one scale, in float32";
  }
  return problem.batch_invariant ? "its bits differ from those of the kernels for small M"
                                 : nullptr;
}

template <int kRows, int kCols, bool kGated = false>
static void Add(Table& table) {
  using Loop = WholeSumLoop<kRows, kCols, kGated>;
  // With few rows the time is that of reading b, so the more exact kernels are no slower.
  const auto yield = [](const Problem& problem, const DeviceFacts&, Schedule& schedule) {
    schedule.cost_us *= problem.m <= 32 ? 1.25f : 1;
  };
  const Variant tile = TileVariant(Loop::Shape(), "_whole", LaunchTile<Loop>);
  table.push_back(Amending(yield, Refusing(Refusal, tile)));
  table.back().serves_groups = false;
}

void AddWholeSumVariants(Table& table) {
  Add<128, 256>(table);
#ifndef WARPKILN_FAST_BUILD
  Add<128, 192>(table);
  Add<128, 144>(table);
  Add<128, 128>(table);
  Add<128, 64>(table);
  Add<64, 128>(table);
  Add<64, 64>(table);
  Add<128, 256, /*kGated=*/true>(table);
#endif
}

}  // namespace warpkiln::matmul::fp8
