// The product of two MX operands, with scales that the tensor cores apply. The formats are in the
// instruction descriptor, so one kernel serves eight pairs. The other is for two e2m1 operands,
// which stay packed and go twice as fast.
#pragma once

#include "kernels/mx_gemm/sm100/operands.cuh"
#include "kernels/mx_gemm/sm100/padding_map.h"

namespace warpkiln::matmul::mx {

struct ScaledParams {
  sm100::TileParams tiles;
  // A padding map cannot end within a span. So a last, half span is moved back to end with K,
  // through maps of its own, and the half that it shares with the one before is skipped.
  CUtensorMap last_weights_map, last_tokens_map;
  int moved_span;  // -1 if there is none.
  int blocks;      // Of K.
  Matrix a_scale;
  MatrixStack b_scale;
  sm100::NarrowFormat weights_format, tokens_format;
};

template <bool kPacked>
class Scaled {
  static constexpr sm100::SpanShape kShape = ScaledSpan(kPacked, MxFormat::kE2M1);

 public:
  using Params = ScaledParams;
  static constexpr int kWorkers = sm100::TileSums::kWarps;
  static constexpr int kSpanWords = kShape.depth / sm100::kWordDepth;
  static constexpr bool kScalesTokens = kShape.scales_tokens;
  static constexpr sm100::Arrivals kArrivals{.scales_read = 1, .sums_read = kWorkers};

  __device__ Scaled(const Params& params, const sm100::Block& block,
                    sm100::TmemPtr<float, 32> memory)
      : params_(params), block_(block), sums_(block, memory) {}

  __device__ void LoadSpan(sm100::Tile tile, int span, const sm100::Ring& stages) const {
    const sm100::TileParams& p = params_.tiles;
    const bool moved = IsMoved(span);
    const int col = moved ? 0 : span * sm100::kRowBytes;  // Bytes or padded values, alike.
    sm90::LoadBox(moved ? params_.last_weights_map : p.weights_map, tile.rows.expert, tile.col, col,
                  block_.weights(stages), stages.full(), p.weights_hint);
    sm90::LoadBox(moved ? params_.last_tokens_map : p.tokens_map, 0, tile.rows.row, col,
                  block_.tokens(stages), stages.full(), sm90::CacheHint::EVICT_NORMAL);
  }

  static constexpr int RowAt(int position) { return sm100::ScaleRowAt(position); }

  __device__ void FetchScales(sm100::Tile tile, bool of_weights, const sm100::ScaleRows& rows,
                              int word, sm100::ScaleWords& words) const {
    FetchScaleWords(of_weights ? params_.b_scale[tile.rows.expert] : params_.a_scale, rows,
                    IsMoved(word) ? params_.blocks - 4 : 4 * word, params_.blocks, words);
  }

  __device__ void Multiply() const {
    namespace instruction = sm100::instruction;
    sm100::Ring stages = block_.stages(), scales = block_.scales();
    sums_.Fill([&](sm100::Tile tile, sm100::TmemSums sums) {
      const uint32_t kind =
          kPacked ? instruction::MxF4(tile.tokens)
                  : instruction::MxF8F4(params_.weights_format, params_.tokens_format, tile.tokens);
      bool accumulate = false;
      const auto multiply = [&](int span, const char* groups) {
        stages.AwaitFull();
        CopyScales(groups, tile.tokens, stages);
        const auto weights = sm100::SwizzledAt(block_.weights(stages));
        const auto tokens = sm100::SwizzledAt(block_.tokens(stages));
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          if (step < 2 && IsMoved(span)) continue;
          const int block = step * kSpanWords;
          const sm100::TmemScales word = scale_columns(stages, block / 4);
          sm100::MultiplyScaled<kPacked>(sums, weights.Step(step), tokens.Step(step),
                                         kind | instruction::ScaleByte(block % 4), word,
                                         word.Advance<4>(), accumulate);
          accumulate = true;
        }
        sm100::ArriveWhenDone(stages.empty());
        stages.Advance();
      };
      sm100::ForEachScaledSpan<kSpanWords>(
          block_, scales, multiply, [](sm90::Barrier& slot) { sm100::ArriveWhenDone(slot); });
    });
  }

  __device__ void Work(int) const { sums_.Drain(); }

 private:
  // Four for the weights' group, and for each of the tokens' two.
  static constexpr int kWordColumns = 12;
  static_assert(kShape.max_tokens <= sm100::TileSums::kMaxTokens);
  static_assert(kShape.max_stages * kSpanWords * kWordColumns <= sm100::TileSums::kSpareColumns);

  __device__ bool IsMoved(int span) const { return !kPacked && span == params_.moved_span; }

  // The ISA does not order a copy after an earlier product. So each stage has columns of its own,
  // which are free whenever it is.
  __device__ sm100::TmemScales scale_columns(const sm100::Ring& stages, int word) const {
    const sm100::TmemScales first = sums_.spare<uint8_t>();
    return first.Advance<kWordColumns>(stages.index() * kSpanWords + word);
  }

  __device__ void CopyScales(const char* groups, int tokens, const sm100::Ring& stages) const {
#pragma unroll
    for (int word = 0; word < kSpanWords; ++word, groups += params_.tiles.layout.word_bytes) {
      const sm100::TmemScales to = scale_columns(stages, word);
#pragma unroll
      for (int group = 0; group < 3; ++group) {
        if (group == 2 && tokens <= 128) break;
        sm100::CopyScales(to.Advance<4>(group), groups + group * sm100::kGroupBytes);
      }
    }
  }

  const Params& params_;
  const sm100::Block& block_;
  sm100::TileSums sums_;
};

constexpr sm100::NarrowFormat NarrowFormatOf(MxFormat format) {
  if (format == MxFormat::kE2M1) return sm100::NarrowFormat::kE2M1;
  return format == MxFormat::kE4M3 ? sm100::NarrowFormat::kE4M3 : sm100::NarrowFormat::kE5M2;
}

inline void LaunchScaled(const Operands& op, const Schedule& schedule, Stream stream) {
  const bool padded = IsPadded(op);
  const sm100::SpanShape shape = ScaledSpan(IsPacked(op), op.b_format.mx());
  const int tokens = sm100::LoadedTokens(op), rest = padded ? op.k % 128 : 0;
  // Of `values` values of K, from `first` on.
  const auto map = [&](bool of_weights, int first, int values) {
    MatrixStack codes = of_weights ? op.b : MatrixStack{op.a.first};
    const int packing = ValuesPerByte(of_weights ? op.b_format.mx() : op.a_format.mx());
    const int rows = of_weights ? op.n : op.m;
    const int box_rows = of_weights ? sm100::kWeightRows : tokens;
    codes.first.data = static_cast<char*>(codes.first.data) + first / packing;
    if (padded && packing == 2) return MakePaddingMap(codes, rows, values, box_rows);
    return MakeTensorMap(codes, rows, values / packing, {box_rows, sm100::kRowBytes, true});
  };

  ScaledParams params{
      .tiles = sm100::MakeTileParams(shape, op, schedule),
      .last_weights_map = rest ? map(true, op.k - 128, 128) : CUtensorMap{},
      .last_tokens_map = rest ? map(false, op.k - 128, 128) : CUtensorMap{},
      .moved_span = rest ? op.k / 128 : -1,
      .blocks = op.k / kMxBlockSize,
      .a_scale = op.a_scale,
      .b_scale = op.b_scale,
      .weights_format = NarrowFormatOf(op.b_format.mx()),
      .tokens_format = NarrowFormatOf(op.a_format.mx()),
  };
  params.tiles.weights_map = map(true, 0, op.k - rest);
  params.tiles.tokens_map = map(false, 0, op.k - rest);
  if (padded) {
    const int padded_rows = op.b_format.mx() == MxFormat::kE2M1 ? sm100::kWeightRows : tokens;
    params.tiles.loaded_bytes -= padded_rows * sm100::kRowBytes / 2;
  }
  IsPacked(op) ? sm100::LaunchTmemKernel<Scaled<true>>(params, schedule.blocks, stream)
               : sm100::LaunchTmemKernel<Scaled<false>>(params, schedule.blocks, stream);
}

}  // namespace warpkiln::matmul::mx
