// A validated call as the kernels see it.
//
// The tokens that a sequence attends to form tiles, which are dealt in turn to the warps of
// `splits` CTAs. So one grid serves any lengths, and the CTAs that get no tile end at once.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/common/divisor.h"
#include "kernels/common/strided.h"

namespace warpkiln::decode_attention {

inline constexpr int kMaxDim = 256;
inline constexpr int kTileTokens = 16;

// What some tokens add to a softmax: the sum over them of 2^(logit - top), with logits in base 2.
// Their values are summed with the same weights.
struct alignas(8) Mass {
  float top, total;
};

struct Operands {
  uint32_t batch, heads, kv_heads, dim;
  Divisor group;  // The query heads that share a key.
  Divisor page_size;
  uint32_t pages;
  uint32_t max_length, window;  // window <= max_length.
  uint32_t rotary_half;         // 0 for no rotation.
  float scale_log2, eps, inverse_dim;
  Strided<1> seq_lens;
  Strided<2> block_table;
  Strided<4> k_cache, v_cache;
  Strided<3> q, k, v, out;
  Strided<1> q_norm, k_norm, sinks;
  Strided<2> cos_sin;
  // In the workspace, if a second kernel adds the splits.
  Mass* masses;  // (batch, heads, splits)
  float* sums;   // (batch, heads, splits, dim)
};

struct Schedule {
  float cost_us;  // Only a rank: the time depends on lengths that the host does not know.
  int splits;
  int warps = 1;           // Of a split.
  bool clustered = false;  // The splits form a cluster, and add up in shared memory.

  bool needs_workspace() const { return splits > 1 && !clustered; }
  std::string Label() const;
};

// Where the tensor-core kernel keeps things in shared memory.
struct MmaLayout {
  static constexpr int kStages = 3, kMaxRows = 16, kMaxWarps = 8, kMaxCluster = 16;
  // The splits of a cluster exchange bundles: 32 columns of one head's sums, and its Mass.
  static constexpr int kBundleColumns = 32;

  static constexpr int PaddedDim(int dim) { return dim <= 64 ? 64 : dim <= 128 ? 128 : 256; }

  constexpr MmaLayout(int dim, int group, const Schedule& schedule) {
    const int row_bytes = 2 * PaddedDim(dim), rows = group < kMaxRows ? group : kMaxRows;
    const int bundles =
        schedule.clustered ? rows * PaddedDim(dim) / kBundleColumns + schedule.splits : 0;
    heads = schedule.warps * kStages * 2 * kTileTokens * row_bytes;
    tables = heads + (rows + 2) * row_bytes;
    pages = tables + 3 * PaddedDim(dim) * sizeof(float);
    inbox_sums = pages + schedule.warps * kStages * kTileTokens * sizeof(int64_t);
    inbox_masses = inbox_sums + bundles * kBundleColumns * sizeof(float);
    barrier = inbox_masses + bundles * sizeof(Mass);
    bytes = barrier + 8;
  }

  // The warps' rings come first. `heads` has the queries, then the new key and value. `tables`
  // has q_norm, k_norm and a row of cos_sin, and `pages` the page of each token that a stage takes
  // next.
  int heads, tables, pages, inbox_sums, inbox_masses, barrier, bytes;
};

void LaunchSimt(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchMma(const Operands& op, const Schedule& schedule, Stream stream);

// Follows either of them if the schedule needs a workspace.
void LaunchAddSplits(const Operands& op, const Schedule& schedule, Stream stream);

}  // namespace warpkiln::decode_attention
