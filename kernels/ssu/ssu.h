// Mamba's selective state update. For each token of each sequence, in float32:
//
//   dt'   = softplus(dt + dt_bias)
//   state = state * exp(dt' * A) + dt' * x * B
//   out   = (sum over dstate of state * C + D * x) * silu(z)
//
// docs/state-update.md describes every argument.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// "..." is (batch), (batch, tokens), or (all tokens) with cu_seqlens. With one head or one group,
// that dimension may be left out, except beside (batch, tokens). Indices are int32 or int64.
struct SelectiveStateUpdateArgs {
  TensorView state;  // (slots, heads, dim, dstate): float32, bfloat16, float16 or scaled int16.
  TensorView x;      // (..., heads, dim)
  TensorView dt;     // Like x.
  TensorView A;      // (heads, dim, dstate)
  TensorView B;      // (..., groups, dstate)
  TensorView C;      // Like B.
  TensorView out;    // Like x.
  std::optional<TensorView> D;        // (heads, dim)
  std::optional<TensorView> z;        // Like x.
  std::optional<TensorView> dt_bias;  // (heads, dim)
  bool dt_softplus = false;

  // The slot to start from: (batch), or (batch, columns) with num_accepted_tokens.
  std::optional<TensorView> state_batch_indices;
  // Where the final state goes, (batch), or the state after each token, (batch, tokens).
  std::optional<TensorView> dst_state_batch_indices;
  int64_t pad_slot_id = -1;
  bool disable_state_update = false;

  std::optional<TensorView> state_scale;  // (slots, heads, dim) float32, for an int16 state.
  std::optional<TensorView> rand_seed;    // One int64: round a 16-bit state stochastically.

  std::optional<TensorView> cu_seqlens;                  // (batch + 1)
  std::optional<TensorView> num_accepted_tokens;         // (batch)
  std::optional<TensorView> intermediate_states_buffer;  // (entries, steps, heads, dim, dstate)
  std::optional<TensorView> intermediate_state_scales;   // (entries, steps, heads, dim)
  std::optional<TensorView> intermediate_state_indices;  // (batch)
  std::optional<TensorView> retrieve_parent_token;       // (batch, tokens)

  bool batch_invariant = false;
  std::string_view kernel;  // Empty lets the planner choose.

  // Optional: 4 * (batch + 1) bytes. Without it, a call with cu_seqlens and more than 512 sequences
  // takes a time that is quadratic in the batch.
  Workspace workspace;
};

// Validates the arguments and launches one kernel, or two if it uses the workspace.
void SelectiveStateUpdate(const SelectiveStateUpdateArgs& args, Stream stream);

// Throws what SelectiveStateUpdate would for bad arguments. It accepts CPU tensors.
void Validate(const SelectiveStateUpdateArgs& args);

// The names that `kernel` accepts in this build.
std::vector<std::string> SelectiveStateUpdateKernels();

}  // namespace warpkiln
