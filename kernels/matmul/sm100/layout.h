// The geometry of a product on tensor memory, which both the kernels and their planner need.
//
// The operands swap places: 128 rows of weights are the lanes of tensor memory, and a tile's
// tokens, the rows of `a`, are its columns. The instruction takes their number at run time, so one
// kernel serves every tile height. K is cut into spans, and a stage of shared memory holds one
// span.
#pragma once

#include <algorithm>

#include "kernels/common/math.h"

namespace warpkiln::sm100 {

inline constexpr int kWeightRows = 128;
inline constexpr int kChunk = 16;      // Tokens that leave tensor memory together.
inline constexpr int kRowBytes = 128;  // Of an operand in shared memory.
inline constexpr int kMaxStages = 12;

// A word has a row's scales for 128 values of K: a float32, or four e8m0. Those of 128 rows are a
// group. A slot holds kSlotWords words of each row, and has a warp of its own to fill it.
inline constexpr int kWordDepth = 128, kGroupBytes = 4 * 128;
inline constexpr int kScaleSlots = 4, kSlotWords = 4;

inline constexpr int kControlBytes = 512;  // For the barriers.

// What a kernel needs for one span.
struct SpanShape {
  int depth;                // Values of K.
  int weight_bytes;         // For each row.
  int token_bytes;          // For each token.
  bool scales_tokens;       // As well as weights.
  int max_tokens;           // As far as tensor memory and registers go.
  int max_stages;           // Likewise.
  float weight_dram_bytes;  // For each row, without padding.
  float cycles_per_token;   // Of the tensor cores, or of whatever is slower.
  float least_cycles;       // For a tile of few tokens.
};

// Shared memory holds the stages, each its weights and then its tokens; the slots of scales; the
// partial sums that other blocks send; and the barriers.
struct Layout {
  constexpr Layout(SpanShape shape, int tokens, int splits, int stages)
      : tokens(tokens),
        splits(splits),
        stages(stages),
        tokens_offset(kWeightRows * shape.weight_bytes),
        stage_bytes(tokens_offset + tokens * shape.token_bytes),
        word_bytes(kGroupBytes * (1 + (shape.scales_tokens ? CeilDiv(tokens, 128) : 0))),
        scales_offset(stages * stage_bytes),
        inbox_offset(scales_offset + kScaleSlots * kSlotWords * word_bytes),
        control_offset(inbox_offset + 4 * kWeightRows * tokens / splits * (splits - 1)) {}

  // A block takes all of its SM's tensor memory. Were a second one let in to wait for that, two
  // clusters could wait for each other, so it also takes more than half of the shared memory.
  constexpr int shared_bytes() const { return std::max(control_offset + kControlBytes, 116 << 10); }

  int tokens, splits, stages;
  int tokens_offset, stage_bytes;
  int word_bytes;  // The weights' group, then the tokens' groups.
  int scales_offset, inbox_offset, control_offset;
};

}  // namespace warpkiln::sm100
