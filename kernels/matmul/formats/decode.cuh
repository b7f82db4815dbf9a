// Single values of any format, with any strides.
#pragma once

#include "kernels/common/matrix.h"
#include "kernels/matmul/formats/format.h"
#include "kernels/quantize/mx_codes.cuh"

namespace warpkiln::matmul {

// Value k of a row, without its scale.
__device__ __forceinline__ float DecodeAt(const Matrix& codes, int row, int k) {
  if (SizeOf(codes.dtype) == 2) return LoadFloat(codes.data, codes.dtype, codes.Offset(row, k));
  const auto* bytes = static_cast<const uint8_t*>(codes.data);
  if (codes.dtype == DType::kE2M1x2) {
    return DecodeE2M1(bytes[codes.Offset(row, k / 2)] >> k % 2 * 4);
  }
  return DecodeFp8Pair(bytes[codes.Offset(row, k)], Format{codes.dtype}.mx()).x;
}

// Absent scales are 1.
__device__ __forceinline__ float ScaleAt(const Matrix& scales, int row, int block) {
  if (scales.dtype == DType::kE4M3) {
    return DecodeE4M3(static_cast<const uint8_t*>(scales.data)[scales.Offset(row, block)]);
  }
  return scales.data ? LoadFloat(scales.data, scales.dtype, scales.Offset(row, block)) : 1;
}

}  // namespace warpkiln::matmul
