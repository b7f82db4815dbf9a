// The table of Microscaling kernels, and each back end's rows of it.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::matmul::mx {

const Table& Variants();

inline const char* NoNvfp4(const Problem& problem, const DeviceFacts&) {
  return problem.b_format.is_nvfp4() ? "it takes no NVFP4" : nullptr;
}

// For kernels whose tensor cores apply the scales of both operands.
inline const char* UnlikeBlocks(const Problem& problem) {
  if (!problem.a_format.is_mx()) return "a must be in an MX format";
  if (problem.a_format.block != problem.b_format.block) return "NVFP4 weights need an NVFP4 a";
  return nullptr;
}

void AddNarrowVariants(Table& table);
void AddHopperVariants(Table& table);
void AddTmemVariants(Table& table);
Variant AmdScaledVariant();
Variant AmdDecodingVariant();
void AddSm120Variants(Table& table);
void AddSm80Variants(Table& table);

}  // namespace warpkiln::matmul::mx
