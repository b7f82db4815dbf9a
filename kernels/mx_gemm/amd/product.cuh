// What the two Microscaling products share.
#pragma once

#include <type_traits>

#include "kernels/matmul/amd/pipeline.cuh"
#include "kernels/mx_gemm/amd/small.h"
#include "kernels/mx_gemm/variants.h"
#include "kernels/quantize/mx_codes.cuh"

namespace warpkiln::matmul::mx {

using amd::Format;
using amd::Side;

template <Format kA, Format kB, int kStepDepth>
struct MxProduct {
  static constexpr Format kFormatA = kA, kFormatB = kB;
  static constexpr int kDepth = kStepDepth;
  static constexpr bool kBRunsAlongN = false;

  // A byte for each block of the step. Past the end of K it is 1, since 0 times NaN is NaN.
  static __device__ uint32_t FetchScales(const Matrix& scales, int row, int k, int depth) {
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < kDepth / kMxBlockSize; ++i) {
      const int64_t at = scales.Offset(row, k / kMxBlockSize + i);
      const bool given = scales.data && i * kMxBlockSize < depth;
      word |= (given ? static_cast<const uint8_t*>(scales.data)[at] : kUnitScale) << 8 * i;
    }
    return word;
  }
};

// Calls body(std::integral_constant<Format, format>{}).
template <class Body>
void WithFormat(MxFormat format, Body body) {
  if (format == MxFormat::kE2M1) return body(std::integral_constant<Format, Format::kE2M1>{});
  if (format == MxFormat::kE4M3) return body(std::integral_constant<Format, Format::kE4M3>{});
  body(std::integral_constant<Format, Format::kE5M2>{});
}

}  // namespace warpkiln::matmul::mx
