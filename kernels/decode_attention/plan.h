// From a call's operands to a kernel. Pure functions: none touches a GPU.
#pragma once

#include <span>

#include "kernels/decode_attention/decode_attention.h"
#include "kernels/decode_attention/launch.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::decode_attention {

struct Problem {
  int batch, kv_heads, group, dim;
  int tokens;  // The most that a sequence can attend to.
  int rotary_half;
  DType dtype;
  bool aligned;        // Every row of values is contiguous and starts at a multiple of 16 bytes.
  bool common_dtypes;  // The norms' weights and cos_sin are float32, or like q.
  uint8_t unused = 0;
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;

std::span<const Variant> Variants();

// `args` is valid, and its output is not empty. The result has no workspace yet.
Operands MakeOperands(const DecodeAttentionArgs& args);

Problem Describe(const Operands& op);

}  // namespace warpkiln::decode_attention
