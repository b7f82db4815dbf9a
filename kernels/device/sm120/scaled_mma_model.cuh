// For tests only: ScaledMma and PackedMma in shuffles and scalar arithmetic, so that other chips
// and the CPU emulator can run the code around them.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm120/scaled_mma_layout.h"

namespace warpkiln::sm120 {

struct LaneOperands {
  uint32_t a[4], b[2], a_scale, b_scale;
};

#ifdef __CUDACC__  // The emulator has its own.
__device__ inline void GatherWarp(const LaneOperands& own, LaneOperands (&all)[32]) {
#pragma unroll 1
  for (int lane = 0; lane < 32; ++lane) {
    auto words = BitCast<Vector<uint32_t, 8>>(own);
    for (uint32_t& word : words.values) word = __shfl_sync(~0u, word, lane);
    all[lane] = BitCast<LaneOperands>(words);
  }
}
#endif

__device__ inline float ModelValue(uint8_t code, DType type) {
  if (type != DType::kE2M1x2) {
    return __half(__nv_cvt_fp8_to_halfraw(code, type == DType::kE4M3 ? __NV_E4M3 : __NV_E5M2));
  }
  if (code & 0xc3) return NAN;  // Padding must be zero.
  const int exponent = code >> 3 & 3, mantissa = code >> 2 & 1;
  const float magnitude = exponent ? (2 + mantissa) * (1 << exponent) / 4.f : mantissa / 2.f;
  return code & 0x20 ? -magnitude : magnitude;
}

// This lane's four scaled dot products. With more than one scale, the codes are packed.
static __device__ __attribute__((noinline)) float4 ModelProducts(DType a_type, DType b_type,
                                                                 int scales, LaneOperands own) {
  LaneOperands all[32];
  GatherWarp(own, all);
  const int packing = scales > 1 ? 2 : 1, block_size = 32 * packing / scales;
  const auto code = [&](const uint32_t* words, Holder holder, int k) -> uint8_t {
    const uint8_t byte = words[holder.index / 4] >> holder.index % 4 * 8;
    return packing == 1 ? byte : (byte >> k % 2 * 4 & 15) << 2;
  };
  const auto scale = [&](uint32_t word, int block) -> double {
    const uint8_t byte = word >> 8 * block;
    return scales == 4 ? ModelValue(byte & 0x7f, DType::kE4M3) : DecodeE8M0(byte);
  };
  float products[4];
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
    const Holder sum{int(threadIdx.x % 32), i};
    const int row = RowOfSum(sum), col = ColOfSum(sum);
    double total = 0;
    for (int block = 0; block < scales; ++block) {
      float dot = 0;
      for (int k = block * block_size; k < (block + 1) * block_size; ++k) {
        const Holder a = HolderOfA(row, k / packing), b = HolderOfB(col, k / packing);
        dot += ModelValue(code(all[a.lane].a, a, k), a_type) *
               ModelValue(code(all[b.lane].b, b, k), b_type);
      }
      total += dot * scale(all[LaneOfAScale(row)].a_scale, block) *
               scale(all[LaneOfBScale(col)].b_scale, block);
    }
    products[i] = total;
  }
  return {products[0], products[1], products[2], products[3]};
}

template <DType kA, DType kB, int kScales = 1>
__device__ __forceinline__ void ScaledMma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                          uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  const float4 part =
      ModelProducts(kA, kB, kScales, {{a[0], a[1], a[2], a[3]}, {b0, b1}, a_scale, b_scale});
  sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
}

template <int kScales>
__device__ __forceinline__ void PackedMma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                          uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  ScaledMma<DType::kE2M1x2, DType::kE2M1x2, kScales>(sum, a, b0, b1, a_scale, b_scale);
}

}  // namespace warpkiln::sm120
