// The geometry of a product on tensor memory, which both the kernels and their planner need.
//
// The operands swap places: 128 rows of weights are the lanes of tensor memory, and a tile's
// tokens, the rows of `a`, are its columns. The instruction takes their number at run time, so one
// kernel serves every tile height. K is cut into spans, and a stage of shared memory holds one
// span.
//
// A cluster's blocks either split one tile's K, or form pairs. Those lie side by side along N and
// have the same tokens, of which each block of a pair holds half.
#pragma once

#include <algorithm>

#include "kernels/common/math.h"

namespace warpkiln::sm100 {

inline constexpr int kWeightRows = 128;
inline constexpr int kChunk = 16;      // Tokens that leave tensor memory together.
inline constexpr int kRowBytes = 128;  // Of an operand in shared memory.
inline constexpr int kMaxStages = 12;

// A word has a row's scales for a part of K: a float32, or four bytes. Those of 128 rows are a
// group. A slot holds kSlotWords words of each row, and has a warp of its own to fill it.
inline constexpr int kGroupBytes = 4 * 128;
inline constexpr int kScaleSlots = 4, kSlotWords = 4;

// A chunk of a warp's outputs, on its way to TMA. Each of four warps has two.
inline constexpr int kBoxBytes = kChunk * 32 * sizeof(float), kOutboxBytes = 4 * 2 * kBoxBytes;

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
  bool has_scales = true;
  bool has_outbox = false;
};

// Shared memory holds the stages, each its weights and then its tokens; the slots of scales; the
// partial sums that other blocks send; the outputs that TMA stores; and the barriers.
struct Layout {
  constexpr Layout(SpanShape shape, int tokens, int splits, int stages)
      : tokens(tokens),
        splits(splits),
        stages(stages),
        tokens_offset(kWeightRows * shape.weight_bytes),
        stage_bytes(tokens_offset + tokens * shape.token_bytes),
        word_bytes(kGroupBytes *
                   (shape.has_scales + (shape.scales_tokens ? CeilDiv(tokens, 128) : 0))),
        scales_offset(stages * stage_bytes),
        inbox_offset(scales_offset + kScaleSlots * kSlotWords * word_bytes),
        outbox_offset(inbox_offset + 4 * kWeightRows * tokens / splits * (splits - 1)),
        control_offset(outbox_offset + (shape.has_outbox ? kOutboxBytes : 0)) {}

  // A block takes all of its SM's tensor memory. Were a second one let in to wait for that, two
  // clusters could wait for each other, so it also takes more than half of the shared memory.
  constexpr int shared_bytes() const { return std::max(control_offset + kControlBytes, 116 << 10); }

  int tokens, splits, stages;
  int tokens_offset, stage_bytes;
  int word_bytes;  // The weights' group, then the tokens' groups.
  int scales_offset, inbox_offset, outbox_offset, control_offset;
};

}  // namespace warpkiln::sm100
