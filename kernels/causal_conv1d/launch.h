// A validated call as the kernels see it.
#pragma once

#include <cstdint>

#include "kernels/common/divisor.h"
#include "kernels/common/strided.h"

namespace warpkiln::causal_conv1d {

inline constexpr int kWindow = 4;

struct Operands {
  uint32_t channels;  // batch * dim
  Divisor dim;
  uint32_t tokens, width, length, slots;
  int pad_slot;  // -1 unless it is in range.
  bool silu;
  Strided<3> x, out, state;
  Strided<2> weight;
  Strided<1> bias, cache_seqlens, indices;
};

// For a width and a length of at most kWindow, and no cache_seqlens: every Mamba model's case.
void LaunchWindow(const Operands& op, Stream stream);
void LaunchGeneral(const Operands& op, Stream stream);

}  // namespace warpkiln::causal_conv1d
