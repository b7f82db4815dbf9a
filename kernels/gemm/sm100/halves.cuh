// The 16-bit product on tensor memory, for one block or for pairs. The dtype and the direction of b
// are in the descriptors, so one kernel serves them all.
#pragma once

#include "kernels/device/sm100/tma.cuh"
#include "kernels/matmul/sm100/box_writer.cuh"
#include "kernels/matmul/sm100/kernel.cuh"

namespace warpkiln::matmul::halves {

constexpr sm100::SpanShape SpanOf(sm100::CtaGroup group) {
  const bool paired = group == sm100::CtaGroup::kPair;
  return {
      .depth = sm100::kRowBytes / 2,
      .weight_bytes = sm100::kRowBytes,
      .token_bytes = sm100::kRowBytes / int(group),
      .scales_tokens = false,
      .max_tokens = paired ? 256 : 192,
      .max_stages = sm100::kMaxStages,
      .weight_dram_bytes = sm100::kRowBytes,
      .cycles_per_token = 2,
      .least_cycles = 128,
      .has_scales = false,
      .has_outbox = paired,
  };
}

template <sm100::CtaGroup kCtaGroup>
class TmemProduct {
  static constexpr bool kPaired = kCtaGroup == sm100::CtaGroup::kPair;
  static constexpr int kDepth = SpanOf(kCtaGroup).depth;
  using Sums = sm100::TileSums<SpanOf(kCtaGroup).max_tokens, kCtaGroup>;

 public:
  struct Params {
    sm100::TileParams tiles;
    sm100::OutputMap out;  // Only for pairs.
    bool is_bfloat16, b_is_kn;
  };

  static constexpr sm100::CtaGroup kGroup = kCtaGroup;
  static constexpr int kWorkers = Sums::kWarps, kSpanWords = 0;
  static constexpr bool kLoadsEarly = !kPaired;
  static constexpr sm100::Arrivals kArrivals{.sums_read = Sums::kReaders};

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    Params params{sm100::MakeTileParams(SpanOf(kGroup), op, schedule),
                  kPaired ? sm100::OutputMap::Of(op) : sm100::OutputMap{},
                  op.b_format.codes == DType::kBFloat16, op.b_is_kn};
    sm100::TileParams& tiles = params.tiles;
    tiles.weights_map = op.b_is_kn
                            ? MakeTensorMap(op.b, op.k, op.n, {kDepth, kBoxCols, true})
                            : MakeTensorMap(op.b, op.n, op.k, {sm100::kWeightRows, kDepth, true});
    const int tokens = kPaired ? tiles.layout.tokens / tiles.across : sm100::LoadedTokens(op);
    tiles.tokens_map = MakeTensorMap(op.a, op.m, op.k, {tokens, kDepth, true});
    sm100::LaunchTmemKernel<TmemProduct>(params, schedule.blocks, stream);
  }

  __device__ TmemProduct(const Params& params, const sm100::Block& block,
                         sm100::TmemPtr<float, 32> memory)
      : params_(params), block_(block), sums_(block, memory) {}

  static __device__ void LoadWeights(const Params& params, const sm100::Block& block,
                                     sm100::Tile tile, int span, const sm100::Ring& stages) {
    const sm100::TileParams& p = params.tiles;
    const auto load = [&](int row, int col, int offset) {
      LoadOwn(p.weights_map, tile.rows.expert, row, col, block.weights(stages) + offset,
              stages.full(), p.weights_hint);
    };
    if (!params.b_is_kn) return load(tile.col, span * kDepth, 0);
    load(span * kDepth, tile.col, 0);
    load(span * kDepth, tile.col + kBoxCols, kDepth * sm100::kRowBytes);
  }

  // A pair's odd block holds the second half of the tokens. With two pairs, two blocks need each
  // half, and each loads a part of it for both.
  __device__ void LoadTokens(sm100::Tile tile, int span, const sm100::Ring& stages) const {
    const sm100::TileParams& p = params_.tiles;
    const int half = kPaired ? block_.rank() % 2 : 0;
    const int row = tile.rows.row + half * tile.tokens / 2;
    if constexpr (kPaired) {
      if (p.across > 2) {
        const int skipped = block_.rank() / 2 * p.layout.tokens / 4;
        return sm100::MulticastPairBox(p.tokens_map, tile.rows.expert, row + skipped, span * kDepth,
                                       block_.tokens(stages) + skipped * sm100::kRowBytes,
                                       stages.full(), 0b101 << half);
      }
    }
    LoadOwn(p.tokens_map, tile.rows.expert, row, span * kDepth, block_.tokens(stages),
            stages.full(), sm90::CacheHint::EVICT_NORMAL);
  }

  __device__ void LoadSpan(sm100::Tile tile, int span, const sm100::Ring& stages) const {
    LoadWeights(params_, block_, tile, span, stages);
    LoadTokens(tile, span, stages);
  }

  __device__ void Multiply() const {
    sm100::Ring stages = block_.stages();
    sums_.Fill([&](sm100::Tile tile, sm100::TmemSums sums) {
      const uint32_t kind = sm100::instruction::Halves(params_.is_bfloat16, params_.b_is_kn,
                                                       int(kGroup), tile.tokens);
      bool accumulate = false;
#pragma unroll 1
      for (int span = block_.first_span(); span < block_.end_span(); ++span, stages.Advance()) {
        stages.AwaitFull();
        const char* const weights = block_.weights(stages);
        const auto tokens = sm100::SwizzledAt(block_.tokens(stages));
#pragma unroll
        for (int step = 0; step < 4; ++step, accumulate = true) {
          const auto part = params_.b_is_kn ? sm100::TransposedAt(weights).StepDown(step)
                                            : sm100::SwizzledAt(weights).Step(step);
          sm100::MultiplyHalves<kGroup>(sums, part, tokens.Step(step), kind, accumulate);
        }
        if constexpr (kPaired) {
          sm100::ArriveWhenPairIsDone(stages.empty(), (1 << params_.tiles.across) - 1);
        } else {
          sm100::ArriveWhenDone(stages.empty());
        }
      }
    });
  }

  __device__ void Work(int) const {
    if constexpr (kPaired) {
      sums_.Drain(sm100::BoxWriter(block_, params_.out));
    } else {
      sums_.Drain();
    }
  }

 private:
  static constexpr int kBoxCols = sm100::kRowBytes / 2;  // Of weights that run along N.

  static __device__ __forceinline__ void LoadOwn(const CUtensorMap& map, int layer, int row,
                                                 int col, char* to, sm90::Barrier& barrier,
                                                 sm90::CacheHint hint) {
    if constexpr (kPaired) {
      sm100::LoadPairBox(map, layer, row, col, to, barrier, hint);
    } else {
      sm90::LoadBox(map, layer, row, col, to, barrier, hint);
    }
  }

  const Params& params_;
  const sm100::Block& block_;
  Sums sums_;
};

}  // namespace warpkiln::matmul::halves
