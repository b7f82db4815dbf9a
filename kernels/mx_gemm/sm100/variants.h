// The rows of the variant table for chips with tensor memory.
#pragma once

#include "kernels/matmul/sm100/layout.h"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

// Two e2m1 operands stay packed. Beside an 8-bit one, TMA pads e2m1 to a byte for each value.
constexpr bool IsPacked(const Problem& problem) {
  return problem.b_format.codes == DType::kE2M1x2 && problem.a_format.codes == DType::kE2M1x2;
}
constexpr bool IsPadded(const Problem& problem) {
  return (problem.b_format.mx() == MxFormat::kE2M1) != (problem.a_format.mx() == MxFormat::kE2M1);
}

constexpr sm100::SpanShape ScaledSpan(bool packed, MxFormat weights) {
  const int depth = packed ? 256 : 128;
  // Twice as many scales need the columns of tensor memory that further tokens would.
  const bool is_nvfp4 = weights == MxFormat::kNvfp4;
  return {
      .depth = depth,
      .weight_bytes = sm100::kRowBytes,
      .token_bytes = sm100::kRowBytes,
      .scales_tokens = true,
      .max_tokens = is_nvfp4 ? 128 : 192,
      .max_stages = is_nvfp4 ? 8
                    : packed ? 5
                             : 10,
      .weight_dram_bytes = float(depth / ValuesPerByte(weights) + depth / BlockSizeOf(weights)),
      .cycles_per_token = 2,
      .least_cycles = 256,
  };
}

constexpr sm100::SpanShape WideningSpan(MxFormat weights, int planes) {
  return {
      .depth = 128,
      .weight_bytes = 128 / ValuesPerByte(weights),
      .token_bytes = 256 * planes,
      .scales_tokens = false,
      .max_tokens = 192,
      .max_stages = sm100::kMaxStages,
      .weight_dram_bytes = float(128 / ValuesPerByte(weights) + 128 / kMxBlockSize),
      .cycles_per_token = 4.f * planes,
      .least_cycles = 400,
  };
}

Variant ScaledVariant(LaunchFunction launch);
Variant WideningVariant(LaunchFunction launch);

}  // namespace warpkiln::matmul::mx
