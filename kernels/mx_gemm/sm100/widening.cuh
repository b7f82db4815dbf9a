// The product of bfloat16 activations and MX weights. Two warpgroups widen the weights to bfloat16,
// scale them and store them in tensor memory, where the tensor cores take them as their first
// operand. A thread has half a span of one row.
#pragma once

#include <cuda_fp4.h>

#include "kernels/mx_gemm/sm100/operands.cuh"

namespace warpkiln::matmul::mx {

class Widening {
  static constexpr sm100::SpanShape kShape = WideningSpan(MxFormat::kE2M1, 1);
  static constexpr int kWideners = 8;
  using Sums = sm100::TileSums<kShape.max_tokens>;

 public:
  struct Params {
    sm100::TileParams tiles;
    MatrixStack b_scale;
    int blocks;  // Of K.
    int planes;
    MxFormat format;
  };

  static constexpr sm100::CtaGroup kGroup = sm100::CtaGroup::kOne;
  static constexpr int kWorkers = Sums::kWarps + kWideners, kSpanWords = 1;
  static constexpr bool kScalesTokens = kShape.scales_tokens;
  static constexpr sm100::Arrivals kArrivals{
      .scales_read = kWideners, .sums_read = Sums::kWarps, .widened = kWideners};

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    const sm100::SpanShape shape = WideningSpan(op.b_format.mx(), op.planes());
    Params params{sm100::MakeTileParams(shape, op, schedule), op.b_scale, op.k / kMxBlockSize,
                  op.planes(), op.b_format.mx()};
    params.tiles.weights_map = MakeTensorMap(op.b, op.n, op.k / ValuesPerByte(op.b_format.mx()),
                                             {sm100::kWeightRows, shape.weight_bytes, true});
    params.tiles.tokens_map =
        MakeTensorMap(op.a, op.m, op.k, {sm100::LoadedTokens(op), kBoxDepth, true});
    sm100::LaunchTmemKernel<Widening>(params, schedule.blocks, stream);
  }

  __device__ Widening(const Params& params, const sm100::Block& block,
                      sm100::TmemPtr<float, 32> memory)
      : params_(params), block_(block), sums_(block, memory) {}

  __device__ void LoadSpan(sm100::Tile tile, int span, const sm100::Ring& stages) const {
    const sm100::TileParams& p = params_.tiles;
    const int k = span * kShape.depth;
    sm90::LoadBox(p.weights_map, tile.rows.expert, tile.col, k / ValuesPerByte(params_.format),
                  block_.weights(stages), stages.full(), p.weights_hint);
#pragma unroll 1
    for (int box = 0; box < 2 * params_.planes; ++box) {
      sm90::LoadBox(p.tokens_map, box / 2, tile.rows.row, k + box % 2 * kBoxDepth,
                    token_box(stages, box), stages.full(), sm90::CacheHint::EVICT_NORMAL);
    }
  }

  static constexpr int RowAt(int position) { return position; }

  __device__ void FetchScales(sm100::Tile tile, bool, const sm100::ScaleRows& rows, int word,
                              sm100::ScaleWords& words) const {
    FetchScaleWords(params_.b_scale[tile.rows.expert], rows, 4 * word, params_.blocks, words);
  }

  __device__ void Multiply() const {
    sm100::Ring stages = block_.stages(), widened = block_.widened();
    sums_.Fill([&](sm100::Tile tile, sm100::TmemSums sums) {
      bool accumulate = false;
#pragma unroll 1
      for (int span = block_.first_span(); span < block_.end_span(); ++span) {
        stages.AwaitFull();
        widened.AwaitFull();
#pragma unroll 1
        for (int box = 0; box < 2 * params_.planes; ++box) {
          const auto tokens = sm100::SwizzledAt(token_box(stages, box));
#pragma unroll
          for (int step = 0; step < 4; ++step, accumulate = true) {
            MultiplyBFloat16(sums, buffer(widened).Advance<8>(box % 2 * 4 + step),
                             tokens.Step(step), tile.tokens, accumulate);
          }
        }
        // The widening warps have read the stage by now, so they need not arrive for it.
        sm100::ArriveWhenDone(stages.empty());
        sm100::ArriveWhenDone(widened.empty());
        stages.Advance();
        widened.Advance();
      }
    });
  }

  __device__ void Work(int warp) const {
    if (warp < Sums::kWarps) return sums_.Drain();
    const int first_block = (warp - Sums::kWarps) / 4 * 2;
    sm100::Ring stages = block_.stages(), scales = block_.scales(), widened = block_.widened();
    const auto widen = [&](int, const char* group) {
      const uint32_t word = reinterpret_cast<const uint32_t*>(group)[threadIdx.x % 128];
      __nv_bfloat162 pairs[2][kMxBlockSize / 2];
      stages.AwaitFull();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        WidenBlock(block_.weights(stages), first_block + i, word >> 8 * (first_block + i),
                   pairs[i]);
      }
      widened.AwaitEmpty();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        Store(buffer(widened).Advance<16>(first_block + i).As<__nv_bfloat162>(), pairs[i]);
      }
      sm100::AwaitStores();
      sm100::ArriveAsWarp(widened.full());
      stages.Advance();
      widened.Advance();
    };
    block_.ForEachTile([&](sm100::Tile) {
      sm100::ForEachScaledSpan<kSpanWords>(block_, scales, widen,
                                           [](sm90::Barrier& slot) { sm100::ArriveAsWarp(slot); });
    });
  }

 private:
  static constexpr int kBoxDepth = sm100::kRowBytes / 2, kSpanColumns = kShape.depth / 2;
  static_assert(sm100::Block::kWidened * kSpanColumns <= Sums::kSpareColumns);

  // A stage has two boxes of tokens for each plane.
  __device__ char* token_box(const sm100::Ring& stages, int box) const {
    return block_.tokens(stages) + box * params_.tiles.layout.tokens * sm100::kRowBytes;
  }

  __device__ sm100::TmemPtr<__nv_bfloat16, 32> buffer(const sm100::Ring& widened) const {
    return sums_.spare<__nv_bfloat16>().Advance<kSpanColumns>(widened.index());
  }

  // Block `block` of this thread's row. The scale is a power of two, so the product is exact unless
  // it leaves bfloat16's range.
  __device__ __forceinline__ void WidenBlock(const char* weights, int block, uint8_t scale,
                                             __nv_bfloat162 (&pairs)[kMxBlockSize / 2]) const {
    const int row = threadIdx.x % sm100::kWeightRows;
    const auto factors =
        BitCast<__nv_bfloat162>((BitCast<uint32_t>(DecodeE8M0(scale)) >> 16) * 0x10001);
    const auto scaled = [&](float2 pair) { return __hmul2(__float22bfloat162_rn(pair), factors); };
    const auto widen_fp8 = [&](MxFormat format) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int offset = sm90::Swizzle<128>(128 * row + 32 * block + 16 * half);
        const auto codes = *reinterpret_cast<const Vector<uint16_t, 8>*>(weights + offset);
#pragma unroll
        for (int i = 0; i < 8; ++i)
          pairs[8 * half + i] = scaled(DecodeFp8Pair(codes.values[i], format));
      }
    };
    if (params_.format == MxFormat::kE4M3) return widen_fp8(MxFormat::kE4M3);
    if (params_.format == MxFormat::kE5M2) return widen_fp8(MxFormat::kE5M2);
    const int offset = sm90::Swizzle<64>(64 * row + 16 * block);
    const auto codes = *reinterpret_cast<const Vector<uint32_t, 4>*>(weights + offset);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const uint8_t two = codes.values[i / 4] >> i % 4 * 8;
      pairs[i] = scaled(__half22float2(__nv_cvt_fp4x2_to_halfraw2(two, __NV_E2M1)));
    }
  }

  const Params& params_;
  const sm100::Block& block_;
  Sums sums_;
};

}  // namespace warpkiln::matmul::mx
