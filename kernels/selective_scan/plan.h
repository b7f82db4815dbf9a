// From a call's operands to a kernel. Pure functions: none touches a GPU.
#pragma once

#include <span>

#include "kernels/runtime/variants.h"
#include "kernels/selective_scan/launch.h"
#include "kernels/selective_scan/selective_scan.h"
#include "kernels/ssu/ssu.h"

namespace warpkiln::selective_scan {

struct Problem {
  int sequences;
  int chunks;  // Of a sequence. With cu_seqlens, their mean, rounded up.
  int heads, groups, dim, dstate;
  bool decay_per_head;
  bool narrow_inputs;   // x, B and C share a 16-bit dtype.
  bool aligned;         // Their rows are contiguous, and start at multiples of 16 bytes.
  bool state_in_pairs;  // The state's rows are contiguous, and start at even elements.
  bool bfloat16;        // x and out are.
  bool tma_addresses;   // Rows of out are aligned too, and TMA takes the strides of x, B and C.
  bool gated;
  bool odd_chunks;  // States are kept at a chunk_size that 64 does not divide.
};

using Variant = warpkiln::Variant<Problem, Schedule, Operands>;

std::span<const Variant> Variants();

// The arguments that the two ops share, which have the same names and rules.
SelectiveStateUpdateArgs AsUpdate(const SelectiveScanArgs& args);

// `args` is valid, and its output is not empty. The result has no workspace yet.
Operands MakeOperands(const SelectiveScanArgs& args);

Problem Describe(const Operands& op);

}  // namespace warpkiln::selective_scan
