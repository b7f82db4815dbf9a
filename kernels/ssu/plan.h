// From a call's operands to a kernel. Pure functions: none touches a GPU.
#pragma once

#include <span>

#include "kernels/runtime/variants.h"
#include "kernels/ssu/launch.h"
#include "kernels/ssu/ssu.h"

namespace warpkiln::ssu {

struct Problem {
  int sequences;
  int tokens;  // Of a sequence. With cu_seqlens, their mean, rounded up.
  int groups, group_rows, dim, dstate;
  DType state_dtype;
  bool decay_per_head;
  bool rows_aligned;      // Every stored row is contiguous, 16-byte aligned, and evenly spaced.
  bool rows_contiguous;   // And in the state, each follows the last.
  bool state_is_matrix;   // And slots start a whole number of rows apart, under 2^31 in all.
  bool final_state_only;  // Sequences are equally long, and only their last state is stored.
  bool batch_invariant;
  bool common_inputs;  // See DirectRefusal.
  bool quads_aligned;  // The state's rows are contiguous, and aligned to four elements.
  uint8_t unused[3] = {};
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;

std::span<const Variant> Variants();

// `args` is valid, and its output is not empty.
Operands MakeOperands(const SelectiveStateUpdateArgs& args);

Problem Describe(const Operands& op, bool batch_invariant);

}  // namespace warpkiln::ssu
