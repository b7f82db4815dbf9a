// How both kernels read scales.
#pragma once

#include "kernels/matmul/sm100/kernel.cuh"
#include "kernels/mx_gemm/sm100/variants.h"
#include "kernels/mx_gemm/unsigned_scales.h"
#include "kernels/quantize/mx_codes.cuh"

namespace warpkiln::matmul::mx {

// The scales of four blocks from `first` on, for each row. Those that are absent, or past the
// `blocks` that a row has, are 1: there the codes are zeros, which no NaN may meet.
template <bool kIsNvfp4 = false>
__device__ __forceinline__ void FetchScaleWords(const Matrix& scales, const sm100::ScaleRows& rows,
                                                int first, int blocks, sm100::ScaleWords& words) {
  const int count = scales.data ? blocks - first : 0;
  const auto* start = static_cast<const uint8_t*>(scales.data) + scales.Offset(0, first);
  const bool aligned = ((reinterpret_cast<uintptr_t>(start) | scales.row_stride) & 3) == 0;
  if (count >= 4 && aligned && scales.col_stride == 1) {
#pragma unroll
    for (int i = 0; i < sm100::kRowsPerLane; ++i) {
      words[i] = *reinterpret_cast<const uint32_t*>(start + scales.Offset(rows[i], 0));
    }
  } else {
#pragma unroll
    for (uint32_t& word : words) word = (kIsNvfp4 ? kNvfp4UnitScale : kUnitScale) * 0x01010101;
    // Last first, so that each shifts the others up. Only one round misses the cache.
#pragma unroll 1
    for (int block = min(count, 4) - 1; block >= 0; --block) {
#pragma unroll
      for (int i = 0; i < sm100::kRowsPerLane; ++i) {
        words[i] = words[i] << 8 | start[scales.Offset(rows[i], block)];
      }
    }
  }
  if constexpr (kIsNvfp4) {
#pragma unroll
    for (uint32_t& word : words) word = UnsignedScales(word);
  }
}

}  // namespace warpkiln::matmul::mx
