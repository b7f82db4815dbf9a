// Mamba's recurrence over whole prompts. For each token of each sequence:
//
//   dt'   = clamp(softplus(dt + dt_bias), dt_min, dt_max)
//   state = state * exp(dt' * A) + dt' * x * B
//   out   = (sum over dstate of state * C + D * x) * silu(z)
//
// It leaves the state that SelectiveStateUpdate continues from. docs/scan.md has the error bound.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// "..." is (batch, tokens), or (all tokens) with cu_seqlens, where a single head or group may be
// left out. Values are float32, bfloat16 or float16, and indices int32 or int64, with any strides.
struct SelectiveScanArgs {
  TensorView state;                   // (slots, heads, dim, dstate), with dstate at most 512.
  TensorView x;                       // (..., heads, dim)
  TensorView dt;                      // Like x.
  TensorView A;                       // (heads, dim, dstate)
  TensorView B;                       // (..., groups, dstate)
  TensorView C;                       // Like B.
  TensorView out;                     // Like x.
  std::optional<TensorView> D;        // (heads, dim)
  std::optional<TensorView> z;        // Like x.
  std::optional<TensorView> dt_bias;  // (heads, dim)
  bool dt_softplus = false;
  float dt_min = -INFINITY, dt_max = INFINITY;

  std::optional<TensorView> state_batch_indices;      // (batch): the slot to start from.
  std::optional<TensorView> dst_state_batch_indices;  // (batch): the slot for the final state.
  int64_t pad_slot_id = -1;
  std::optional<TensorView> cu_seqlens;         // (batch + 1)
  std::optional<TensorView> has_initial_state;  // (batch) bool. False starts from zeros.

  // (batch, chunks). Column j is the slot for the state after (j + 1) * chunk_size tokens.
  std::optional<TensorView> chunk_state_indices;
  std::optional<int64_t> chunk_size;  // A multiple of 32.

  std::string_view kernel;  // Empty, or one of SelectiveScanKernels().
  Workspace workspace;
};

// Validates the arguments and enqueues up to three kernels, which do not depend on the lengths.
void SelectiveScan(const SelectiveScanArgs& args, Stream stream);

// The workspace that these very arguments need.
size_t SelectiveScanWorkspaceBytes(const SelectiveScanArgs& args);

std::vector<std::string> SelectiveScanKernels();

// The checks that SelectiveScan makes first. They need no GPU and accept CPU tensors.
void Validate(const SelectiveScanArgs& args);

}  // namespace warpkiln
