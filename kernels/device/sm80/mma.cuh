// mma.sync: a warp adds the product of 16 rows and 8 columns, each 32 bytes deep, to float32 sums.
//
// With g = lane / 4 and t = lane % 4, and K counted in 4-byte words:
//   a[i] is word t + 4 (i / 2) of row g + 8 (i % 2),
//   b0 and b1 are words t and t + 4 of column g,
//   sum[i] is row g + 8 (i / 2) and column 2t + i % 2.
#pragma once

#include "kernels/device/convert.cuh"

namespace warpkiln::sm80 {

inline constexpr int kMmaRows = 16, kMmaCols = 8;

#define WARPKILN_MMA(shape, type)                                            \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// e4m3 needs sm_89.
template <DType kType>
__device__ __forceinline__ void Mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
  if constexpr (kType == DType::kFloat16) {
    WARPKILN_MMA("m16n8k16", "f16");
  } else if constexpr (kType == DType::kBFloat16) {
    WARPKILN_MMA("m16n8k16", "bf16");
  } else {
    static_assert(kType == DType::kE4M3);
    WARPKILN_MMA("m16n8k32", "e4m3");
  }
}

#undef WARPKILN_MMA

}  // namespace warpkiln::sm80
