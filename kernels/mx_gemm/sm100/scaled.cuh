// The product of two MX or two NVFP4 operands, with scales that the tensor cores apply. The formats
// are in the instruction descriptor, so one kernel serves eight pairs. MXFP4 and NVFP4 have a
// kernel each, in which both operands stay packed and an MMA takes twice as many values.
#pragma once

#include "kernels/matmul/sm100/scaled_sums.cuh"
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

template <sm100::ScaledKind kKind>
class Scaled {
  static constexpr bool kPacked = kKind != sm100::ScaledKind::kBytes;
  static constexpr bool kIsNvfp4 = kKind == sm100::ScaledKind::kNvfp4;
  static constexpr sm100::SpanShape kShape =
      ScaledSpan(kPacked, kIsNvfp4 ? MxFormat::kNvfp4 : MxFormat::kE2M1);
  using Sums = sm100::ScaledSums<kKind, kShape.max_tokens>;
  static_assert(kShape.max_stages <= Sums::kMaxStages);

 public:
  using Params = ScaledParams;
  static constexpr sm100::CtaGroup kGroup = sm100::CtaGroup::kOne;
  static constexpr int kWorkers = Sums::kWarps, kSpanWords = Sums::kSpanWords;
  static constexpr bool kScalesTokens = kShape.scales_tokens;
  static constexpr sm100::Arrivals kArrivals{.sums_read = kWorkers};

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
    FetchScaleWords<kIsNvfp4>(of_weights ? params_.b_scale[tile.rows.expert] : params_.a_scale,
                              rows, IsMoved(word) ? params_.blocks - 4 : 4 * word, params_.blocks,
                              words);
  }

  __device__ void Multiply() const {
    sums_.Multiply(params_.weights_format, params_.tokens_format, params_.moved_span);
  }

  __device__ void Work(int) const { sums_.Drain(); }

 private:
  __device__ bool IsMoved(int span) const { return !kPacked && span == params_.moved_span; }

  const Params& params_;
  const sm100::Block& block_;
  Sums sums_;
};

constexpr sm100::NarrowFormat NarrowFormatOf(MxFormat format) {
  if (ValuesPerByte(format) == 2) return sm100::NarrowFormat::kE2M1;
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
      .blocks = op.k / op.b_format.block,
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
  using enum sm100::ScaledKind;
  const auto launch = op.b_format.is_nvfp4() ? sm100::LaunchTmemKernel<Scaled<kNvfp4>>
                      : IsPacked(op)         ? sm100::LaunchTmemKernel<Scaled<kMxF4>>
                                             : sm100::LaunchTmemKernel<Scaled<kBytes>>;
  launch(params, schedule.blocks, stream);
}

}  // namespace warpkiln::matmul::mx
