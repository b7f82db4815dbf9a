// Brings scales into shared memory, in the order in which they are used. They have any strides, so
// TMA cannot, and doing it here saves a pass over them and a workspace.
#pragma once

#include "kernels/matmul/sm100/block.cuh"

namespace warpkiln::sm100 {

// A lane fetches one word of this many rows of a group, so a warp reads a slot's words of a row
// together.
inline constexpr int kRowsPerLane = 128 * kSlotWords / 32;
using ScaleRows = int[kRowsPerLane];
using ScaleWords = uint32_t[kRowsPerLane];

// One warp for each slot. It fills a group with op.FetchScales(tile, of_weights, rows, word,
// words), in the order of Op::RowAt. Rows and words past the end repeat the last one.
template <class Op>
__device__ void FeedScales(const Op& op, const Block& block, int slot) {
  const int lane_word = sm90::LaneIndex() / 8, first_position = sm90::LaneIndex() % 8 * 4;
  const int end_word = block.end_span() * Op::kSpanWords;
  Ring scales = block.scales();
  block.ForEachTile([&](Tile tile) {
    const int groups = 1 + (Op::kScalesTokens ? CeilDiv(tile.tokens, 128) : 0);
    for (int word = block.first_span() * Op::kSpanWords; word < end_word;
         word += kSlotWords, scales.Advance()) {
      if (scales.index() != slot) continue;
#pragma unroll 1
      for (int group = 0; group < groups; ++group) {
        const int first_row = group ? tile.rows.row + (group - 1) * 128 : tile.col;
        const int last_row = (group ? tile.rows.end_row : block.params.n) - 1;
        ScaleRows rows;
        ScaleWords words;
#pragma unroll
        for (int i = 0; i < kRowsPerLane; ++i) {
          rows[i] = min(first_row + Op::RowAt(first_position + i / 4 * 32 + i % 4), last_row);
        }
        op.FetchScales(tile, group == 0, rows, min(word + lane_word, end_word - 1), words);
        if (group == 0) scales.AwaitEmpty();
        char* to = block.scale_words(scales, lane_word) + group * kGroupBytes + 4 * first_position;
#pragma unroll
        for (int i = 0; i < kRowsPerLane; i += 4) {
          reinterpret_cast<uint4*>(to)[2 * i] = {words[i], words[i + 1], words[i + 2],
                                                 words[i + 3]};
        }
      }
      sm90::FenceForAsyncReads();
      ArriveAsWarp(scales.full());
    }
  });
}

// The other end: calls body(span, its first word's groups) for a tile's spans, and release(barrier)
// to give each slot back.
template <int kSpanWords, class Body, class Release>
__device__ __forceinline__ void ForEachScaledSpan(const Block& block, Ring& scales, Body body,
                                                  Release release) {
  for (int span = block.first_span(); span < block.end_span(); scales.Advance()) {
    scales.AwaitFull();
#pragma unroll 1
    for (int word = 0; word < kSlotWords && span < block.end_span(); word += kSpanWords, ++span) {
      body(span, block.scale_words(scales, word));
    }
    release(scales.empty());
  }
}

}  // namespace warpkiln::sm100
