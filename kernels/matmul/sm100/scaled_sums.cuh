// The main loop of the products whose scales the tensor cores apply. A span is four MMAs, and its
// scales are copied from their slot to tensor memory first.
#pragma once

#include "kernels/matmul/sm100/epilogue.cuh"
#include "kernels/matmul/sm100/scales.cuh"

namespace warpkiln::sm100 {

// The scales' groups are in the order of ScaleRowAt.
template <ScaledKind kKind, int kMaxTokens>
class ScaledSums {
  using Sums = TileSums<kMaxTokens>;
  static constexpr int kGroups = 1 + CeilDiv(kMaxTokens, 128), kWordColumns = 4 * kGroups;

 public:
  static constexpr int kWarps = Sums::kWarps, kSpanWords = int(kKind);
  static constexpr int kMaxStages = Sums::kSpareColumns / (kSpanWords * kWordColumns);

  __device__ ScaledSums(const Block& block, TmemPtr<float, 32> memory)
      : block_(block), sums_(block, memory) {}

  // One thread. Only kBytes has a choice of formats, and a span whose first half is skipped.
  __device__ void Multiply(NarrowFormat weights_format, NarrowFormat tokens_format,
                           int half_span = -1) const {
    Ring stages = block_.stages(), scales = block_.scales();
    sums_.Fill([&](Tile tile, TmemSums sums) {
      const uint32_t kind = kKind == ScaledKind::kNvfp4 ? instruction::Nvfp4(tile.tokens)
                            : kKind == ScaledKind::kMxF4
                                ? instruction::MxF4(tile.tokens)
                                : instruction::MxF8F4(weights_format, tokens_format, tile.tokens);
      bool accumulate = false;
      const auto multiply = [&](int span, const char* groups) {
        stages.AwaitFull();
        CopyWords(groups, tile.tokens, stages);
        const auto weights = SwizzledAt(block_.weights(stages));
        const auto tokens = SwizzledAt(block_.tokens(stages));
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          if (kKind == ScaledKind::kBytes && step < 2 && span == half_span) continue;
          const int first = step * kSpanWords;  // Of the span's scales.
          const TmemScales word = columns(stages, first / 4);
          MultiplyScaled<kKind>(sums, weights.Step(step), tokens.Step(step),
                                kind | instruction::ScaleByte(first % 4), word, word.Advance<4>(),
                                accumulate);
          accumulate = true;
        }
        ArriveWhenDone(stages.empty());
        stages.Advance();
      };
      ForEachScaledSpan<kSpanWords>(block_, scales, multiply,
                                    [](sm90::Barrier& slot) { ArriveWhenDone(slot); });
    });
  }

  __device__ void Drain() const { sums_.Drain(); }

 private:
  // The ISA does not order a copy after an earlier product. So each stage has columns of its own,
  // which are free whenever it is.
  __device__ TmemScales columns(const Ring& stages, int word) const {
    const TmemScales first = sums_.template spare<uint8_t>();
    return first.Advance<kWordColumns>(stages.index() * kSpanWords + word);
  }

  __device__ void CopyWords(const char* groups, int tokens, const Ring& stages) const {
#pragma unroll
    for (int word = 0; word < kSpanWords; ++word, groups += block_.params.layout.word_bytes) {
      const TmemScales to = columns(stages, word);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        if (group == 2 && tokens <= 128) break;
        CopyScales(to.Advance<4>(group), groups + group * kGroupBytes);
      }
    }
  }

  const Block& block_;
  Sums sums_;
};

}  // namespace warpkiln::sm100
