// A validated call as the kernel sees it.
#pragma once

#include <cstdint>

#include "kernels/common/divisor.h"
#include "kernels/common/strided.h"

namespace warpkiln::state_replay {

inline constexpr int kMaxWindow = 16;

struct Operands {
  uint32_t sequences, slots, group_heads, dim, dstate;
  Divisor groups, window;
  int pad_slot;  // -1 unless it is in range.
  bool softplus;
  Strided<4> state;             // (slot, head, channel, dstate)
  Strided<3> x, z, out;         // (sequence, head, channel)
  Strided<3> b, c;              // (sequence, group, dstate)
  Strided<4> x_cache, b_cache;  // (slot, head or group, token, channel or dstate)
  Strided<3> dt_cache;          // (slot, head, token)
  Strided<2> dt, d;
  Strided<1> a, dt_bias, indices, seqlens, flush;
};

// Whether the inputs share a 16-bit dtype, the state has that or float32, and four neighbouring
// values of each can move in one access.
bool IsPacked(const Operands& op);

void LaunchReplay(const Operands& op, bool packed, int sm_count, Stream stream);

}  // namespace warpkiln::state_replay
