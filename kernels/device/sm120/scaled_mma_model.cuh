// For tests only: ScaledMma in shuffles and scalar arithmetic, so that other chips can run the code
// around it.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm120/scaled_mma_layout.h"

namespace warpkiln::sm120 {

template <int kWords>
__device__ uint8_t ModelByte(const uint32_t (&words)[kWords], Holder holder) {
  uint32_t found = 0;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    const uint32_t word = __shfl_sync(~0u, words[i], holder.lane);
    if (i == holder.index / 4) found = word;
  }
  return found >> holder.index % 4 * 8;
}

__device__ inline float ModelValue(uint8_t code, DType type) {
  if (type != DType::kE2M1x2) {
    return __half(__nv_cvt_fp8_to_halfraw(code, type == DType::kE4M3 ? __NV_E4M3 : __NV_E5M2));
  }
  if (code & 0xc3) return NAN;  // Padding must be zero.
  const int exponent = code >> 3 & 3, mantissa = code >> 2 & 1;
  const float magnitude = exponent ? (2 + mantissa) * (1 << exponent) / 4.f : mantissa / 2.f;
  return code & 0x20 ? -magnitude : magnitude;
}

// This lane's four scaled dot products.
static __device__ __noinline__ float4 ModelProducts(DType a_type, DType b_type, uint4 a, uint2 b,
                                                    uint32_t a_scale, uint32_t b_scale) {
  float products[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Holder sum{int(threadIdx.x % 32), i};
    const int row = RowOfSum(sum), col = ColOfSum(sum);
    float dot = 0;
#pragma unroll 1
    for (int k = 0; k < 32; ++k) {
      dot += ModelValue(ModelByte({a.x, a.y, a.z, a.w}, HolderOfA(row, k)), a_type) *
             ModelValue(ModelByte({b.x, b.y}, HolderOfB(col, k)), b_type);
    }
    const float row_scale = DecodeE8M0(__shfl_sync(~0u, a_scale, LaneOfAScale(row)));
    const float col_scale = DecodeE8M0(__shfl_sync(~0u, b_scale, LaneOfBScale(col)));
    products[i] = double{dot} * row_scale * col_scale;
  }
  return {products[0], products[1], products[2], products[3]};
}

template <DType kA, DType kB>
__device__ __forceinline__ void ScaledMma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                          uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  const float4 part = ModelProducts(kA, kB, {a[0], a[1], a[2], a[3]}, {b0, b1}, a_scale, b_scale);
  sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
}

}  // namespace warpkiln::sm120
