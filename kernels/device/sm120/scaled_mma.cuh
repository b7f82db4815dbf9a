// sm_120's block-scaled mma.sync: 16 rows by 8 columns, 32 values deep, with an e8m0 scale for each
// row and each column.
//
// Codes and sums are laid out as in sm80/mma.cuh. Every code has a byte, and an e2m1 has bits 2 to
// 5 of it. The scales are the low bytes of `a_scale` in lanes 4g (row g) and 4g + 1 (row g + 8),
// and of `b_scale` in lane 4g (column g).
//
// PackedMma takes the same bytes as 64 e2m1 values, low nibble first. Their scales are the low
// kScales bytes of the same words: two e8m0, or four e4m3 that have no sign.
#pragma once

#include "kernels/device/sm80/widen.cuh"

namespace warpkiln::sm120 {

// The four nibbles of `packed`, lowest first, each in its byte.
__device__ __forceinline__ uint32_t SpreadE2M1(uint16_t packed) {
  return sm80::Permute(uint32_t{packed} << 2, packed >> 2, 0x5140) & 0x3c3c3c3c;
}

#ifndef WARPKILN_EMULATE_SM120

#define WARPKILN_MMA(a_type, b_type)                                                           \
  asm("mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32." a_type \
      "." b_type                                                                               \
      ".f32.ue8m0 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3},"             \
      " %10, {0, 0}, %11, {0, 0};"                                                             \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(a_scale), "r"(b_scale))

#define WARPKILN_MMA_FOR_B(a_type)                                \
  if constexpr (kB == DType::kE4M3) WARPKILN_MMA(a_type, "e4m3"); \
  if constexpr (kB == DType::kE5M2) WARPKILN_MMA(a_type, "e5m2"); \
  if constexpr (kB == DType::kE2M1x2) WARPKILN_MMA(a_type, "e2m1")

template <DType kA, DType kB>
__device__ __forceinline__ void ScaledMma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                          uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  if constexpr (kA == DType::kE4M3) {
    WARPKILN_MMA_FOR_B("e4m3");
  } else if constexpr (kA == DType::kE5M2) {
    WARPKILN_MMA_FOR_B("e5m2");
  } else {
    static_assert(kA == DType::kE2M1x2);
    WARPKILN_MMA_FOR_B("e2m1");
  }
}

#define WARPKILN_PACKED_MMA(scales, type)                                               \
  asm("mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::" scales \
      ".f32.e2m1.e2m1.f32." type                                                        \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"                                  \
      " {%0, %1, %2, %3}, %10, {0, 0}, %11, {0, 0};"                                    \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(a_scale), "r"(b_scale))

template <int kScales>
__device__ __forceinline__ void PackedMma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                          uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  if constexpr (kScales == 2) {
    WARPKILN_PACKED_MMA("2X", "ue8m0");
  } else {
    static_assert(kScales == 4);
    WARPKILN_PACKED_MMA("4X", "ue4m3");
  }
}

#undef WARPKILN_PACKED_MMA
#undef WARPKILN_MMA_FOR_B
#undef WARPKILN_MMA

#endif

}  // namespace warpkiln::sm120

#ifdef WARPKILN_EMULATE_SM120
#include "kernels/device/sm120/scaled_mma_model.cuh"
#endif
