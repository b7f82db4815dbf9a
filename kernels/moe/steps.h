// The steps around the two grouped products, in which each pair has a row of its own.
#pragma once

#include "kernels/moe/layer.h"

namespace warpkiln::moe {

inline constexpr int kSortThreads = 256;
inline constexpr int kMaxSections = 64;

// A stable counting sort. Each block places the pairs of a few tokens, and must know how many
// earlier pairs each expert has. It counts those of its own section itself, and an earlier kernel
// has counted the other sections.
//
// Under expert parallelism most pairs have no row. So the buffers have rows for a share of them,
// and the layer runs in passes, each on as many sections as fit. Usually only the first has any.
struct Sorting {
  int block_tokens, section_tokens;
  int sections;  // With one, nothing is counted in advance.
  int passes;
  int pass_rows;  // A section belongs to the pass in which its first row would lie.
  int capacity;   // The most rows that a pass can have.

  int* counts;   // (sections, E + 1): each section's pairs for each expert, and their sum.
  int* offsets;  // (E,): each expert's end row.
  int* rows;     // Each pair's row, or -1 if it is skipped.
  int* tokens;   // The pass's first token and its end.
  // These two are written before the kernel ahead of the weighted sum lets that start.
  bool is_known_early = false;
};

inline int* TakeInts(Arena& arena, int64_t count) {
  return static_cast<int*>(arena.Take(count * sizeof(int)));
}

// What the up product multiplies: 16-bit values, or e4m3 ones with their scales.
struct Activations {
  TensorView values;
  std::optional<TensorView> scale;
  // If given, `values` has a row for each token, padded with zeros, and this is each row's token.
  int* sources = nullptr;
};

void LaunchCount(const Layer& layer, const Sorting& sorting, Stream stream);

// Sorts a pass's pairs, lists the products' tiles, and fills `to`, quantising each token once.
void LaunchPlace(const Layer& layer, const Sorting& sorting, int pass, const Activations& to,
                 const RowTileLists& up, const RowTileLists& down, Stream stream);

// Adds each token's weighted rows in the order of topk_ids, and then acc.
void LaunchCombine(const Layer& layer, const Sorting& sorting, const TensorView& from,
                   Stream stream);

}  // namespace warpkiln::moe
