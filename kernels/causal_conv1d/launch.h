// A validated call as the kernels see it.
#pragma once

#include <cstdint>

#include "kernels/common/divisor.h"
#include "kernels/common/strided.h"

namespace warpkiln::causal_conv1d {

inline constexpr int kWindow = 4;

struct Operands {
  uint32_t sequences, dim;
  uint32_t threads;          // sequences * sequence_threads
  Divisor sequence_threads;  // dim, rounded up to whole warps with cu_seqlens.
  uint32_t tokens;           // Of each sequence, or of all of them with cu_seqlens.
  uint32_t width, length, slots;
  int pad_slot;  // -1 unless it is in range.
  bool silu;
  bool follows_prompt;  // LaunchPrompt has written all but the first outputs of each sequence.
  Strided<3> x, out;    // (sequence, channel, token)
  Strided<3> state;
  Strided<2> weight;
  Strided<1> bias, cache_seqlens, indices, cu_seqlens, has_initial_state, accepted;
};

void LaunchPrompt(const Operands& op, Stream stream);

// For a width of at most kWindow, and no cache_seqlens: every Mamba model's case. The length is at
// most kWindow too, unless there are counts of accepted tokens.
void LaunchWindow(const Operands& op, Stream stream);
void LaunchGeneral(const Operands& op, Stream stream);

}  // namespace warpkiln::causal_conv1d
