// The depthwise causal convolution that precedes Mamba's state update or its scan:
//
//   out[t] = activation(bias + sum over k of weight[k] * input[t - (width - 1) + k])
//
// where the inputs before x are in conv_state, which then takes x in.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// Values are float32, bfloat16 or float16, and indices int32 or int64, with any strides.
struct CausalConv1dUpdateArgs {
  TensorView x;                    // (batch, dim), (batch, dim, tokens) or (all tokens, dim)
  TensorView conv_state;           // (slots, dim, length), oldest first; length >= width - 1.
  TensorView weight;               // (dim, width)
  TensorView out;                  // Like x.
  std::optional<TensorView> bias;  // (dim)
  bool silu = false;
  // (batch). Makes conv_state a ring, in which x goes from cache_seqlens % length on.
  std::optional<TensorView> cache_seqlens;
  // (batch). A row whose slot is pad_slot_id or out of range gives zeros and touches no state.
  std::optional<TensorView> conv_state_indices;
  int64_t pad_slot_id = -1;
  std::optional<TensorView> cu_seqlens;         // (batch + 1): the offsets of sequences in x.
  std::optional<TensorView> has_initial_state;  // (batch) bool. False takes the state for zeros.
  // (batch), for speculative decoding. The inputs before x then start at column max(n - 1, 0) of
  // conv_state. All of them but the first, and then x, are stored from column 0 on.
  std::optional<TensorView> num_accepted_tokens;
};

// Validates the arguments and launches one kernel, or two for prompts. It needs no workspace.
void CausalConv1dUpdate(const CausalConv1dUpdateArgs& args, Stream stream);

// The checks that CausalConv1dUpdate makes first. They need no GPU and accept CPU tensors.
void Validate(const CausalConv1dUpdateArgs& args);

}  // namespace warpkiln
