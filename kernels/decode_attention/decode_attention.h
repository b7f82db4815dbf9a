// Attention for one new token of each sequence, over a paged cache of keys and values:
//
//   out = softmax(scale * q . K) V
//
// Before that, it can norm and rotate q and the new key, and store the new key and value.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/errors.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

// q, k, v, the caches and out share one dtype: bfloat16, float16 or float32. Each other value may
// have any of those, and indices are int32 or int64. All may have any strides.
struct DecodeAttentionArgs {
  TensorView q;        // (batch, heads, dim), with dim at most 256.
  TensorView k_cache;  // (pages, page_size, kv_heads, dim), where kv_heads divides heads.
  TensorView v_cache;  // Likewise.
  // (batch, max_pages). The tokens of a page that is out of range are left out.
  TensorView block_table;
  // (batch), with the new token. A length of 0, or one that block_table or cos_sin has no place
  // for, is padding: it gives zeros and stores nothing.
  TensorView seq_lens;
  TensorView out;  // Like q.
  // (batch, kv_heads, dim), both or neither. They are stored at each sequence's last position.
  std::optional<TensorView> k, v;
  std::optional<TensorView> q_norm, k_norm;  // (dim): the weights of an RMS norm of each head.
  float eps = 1e-6f;
  // (positions, rotary_dim), cosines first. Column i of q and k turns with i + rotary_dim / 2.
  std::optional<TensorView> cos_sin;
  std::optional<float> scale;       // The default is 1 / sqrt(dim).
  std::optional<int64_t> window;    // Only so many of the last tokens count.
  std::optional<TensorView> sinks;  // (heads): a further logit, whose value is zero.
  std::string_view kernel;          // Empty, or one of DecodeAttentionKernels().
  Workspace workspace;
};

// Validates the arguments and enqueues one or two kernels, which do not depend on the lengths.
void DecodeAttention(const DecodeAttentionArgs& args, Stream stream);

// The workspace that these very arguments need.
size_t DecodeAttentionWorkspaceBytes(const DecodeAttentionArgs& args);

std::vector<std::string> DecodeAttentionKernels();

// The checks that DecodeAttention makes first. They need no GPU and accept CPU tensors.
void Validate(const DecodeAttentionArgs& args);

}  // namespace warpkiln
