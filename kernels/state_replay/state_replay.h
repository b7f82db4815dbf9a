// One token of Mamba-2's state update, which writes the state only once in a window of tokens.
// The tokens in between wait in three small caches, and each call replays them.
//
// docs/state-replay.md describes every argument.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// Values are float32, bfloat16 or float16, and indices int32 or int64, with any strides.
struct SelectiveStateReplayArgs {
  TensorView state;     // (slots, heads, dim, dstate)
  TensorView x;         // (batch, heads, dim)
  TensorView dt;        // (batch, heads)
  TensorView A;         // (heads)
  TensorView B;         // (batch, groups, dstate)
  TensorView C;         // Like B.
  TensorView out;       // Like x.
  TensorView x_cache;   // (slots, heads, window, dim) in the dtype of x. The window is 1 to 16.
  TensorView dt_cache;  // (slots, heads, window) in float32.
  TensorView B_cache;   // (slots, groups, window, dstate) in the dtype of B.
  // (batch). The caches hold cache_seqlens % window tokens that the state lacks. The caller adds 1
  // after each step, and goes back to 0 after a flush.
  TensorView cache_seqlens;
  std::optional<TensorView> D;        // (heads) or (heads, dim)
  std::optional<TensorView> z;        // Like x.
  std::optional<TensorView> dt_bias;  // (heads)
  bool dt_softplus = false;
  // (batch). A row whose slot is pad_slot_id or out of range gives zeros and touches no state.
  std::optional<TensorView> state_batch_indices;
  int64_t pad_slot_id = -1;
  std::optional<TensorView> flush;  // (batch) bool. True writes the state, full window or not.
};

// Validates the arguments and launches one kernel. It needs no workspace.
void SelectiveStateReplay(const SelectiveStateReplayArgs& args, Stream stream);

// The checks that SelectiveStateReplay makes first. They need no GPU and accept CPU tensors.
void Validate(const SelectiveStateReplayArgs& args);

}  // namespace warpkiln
