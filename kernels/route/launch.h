// A validated call as the kernel sees it.
#pragma once

#include <cstdint>

#include "kernels/common/divisor.h"
#include "kernels/common/matrix.h"
#include "kernels/common/strided.h"

namespace warpkiln::route {

inline constexpr int kMaxExperts = 1024, kMaxGroups = 32;

struct Operands {
  uint32_t tokens, experts, topk, groups, topk_groups;
  Divisor group_size;
  bool sigmoid, renormalize, has_padding;
  float scale;
  Strided<1> bias;
  Rows logits, ids, weights, padding;
};

void LaunchChoose(const Operands& op, Stream stream);

}  // namespace warpkiln::route
