// The scales of a block of K, from global memory to the lanes that hold its partial sums.
#pragma once

#include "kernels/matmul/sm80/product.cuh"

namespace warpkiln::matmul::fp8 {

// Widened codes are this many times too small.
inline constexpr float kWideningLoss = 256;

// From scales of which each lane keeps every 32nd, those of its sums in the warp's i-th MMA down,
// or its j-th across. The whole warp calls them.
__device__ __forceinline__ float2 RowScales(const float* kept, int i) {
  const int lane = i % 2 * sm80::kMmaRows + sm80::Lane() / 4;
  return {__shfl_sync(~0u, kept[i / 2], lane), __shfl_sync(~0u, kept[i / 2], lane + 8)};
}

__device__ __forceinline__ float2 TokenScales(const float* kept, int j) {
  const int lane = j % 4 * sm80::kMmaCols + sm80::Lane() % 4 * 2;
  return {__shfl_sync(~0u, kept[j / 4], lane), __shfl_sync(~0u, kept[j / 4], lane + 1)};
}

__device__ __forceinline__ void AddScaled(const float (&partial)[4], float2 rows, float2 tokens,
                                          float (&sum)[4]) {
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    sum[e] = fmaf((e % 2 ? tokens.y : tokens.x) * (e / 2 ? rows.y : rows.x), partial[e], sum[e]);
  }
}

// The scales of a warp's kCount rows of one operand, fetched a block ahead.
template <int kCount>
class WarpScales {
 public:
  // Rows from `end_row` on have no outputs, and borrow the last one's scale.
  __device__ WarpScales(const Matrix& scales, int64_t layer_offset, int first_row, int end_row,
                        int shift)
      : scales_(scales) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int row = min(first_row + 32 * i + sm80::Lane(), end_row - 1);
      rows_[i] = static_cast<const char*>(scales.data) +
                 (layer_offset + scales.Offset(row >> shift, 0)) * SizeOf(scales.dtype);
      asm volatile("" : "+l"(rows_[i]));  // Otherwise it is added up again for every block.
    }
  }

  __device__ bool are_float32() const { return scales_.dtype == DType::kFloat32; }

  // Makes the fetched scales, times `factor`, the current ones, and fetches the next block's.
  template <bool kFloat32>
  __device__ __forceinline__ void Advance(float factor, int next_block) {
    if (kFloat32 || are_float32()) return AdvanceAs<uint32_t>(factor, next_block);
    if (scales_.dtype == DType::kBFloat16) return AdvanceAs<uint16_t>(factor, next_block);
    AdvanceAs<uint8_t>(factor, next_block);
  }

  __device__ __forceinline__ float2 ForRows(int i) const { return RowScales(current_, i); }
  __device__ __forceinline__ float2 ForTokens(int j) const { return TokenScales(current_, j); }

 private:
  static constexpr int kPerLane = CeilDiv(kCount, 32);

  template <class Bits>
  __device__ __forceinline__ void AdvanceAs(float factor, int next_block) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const float wide = __uint_as_float(fetched_[i] << (32 - 8 * sizeof(Bits)));
      current_[i] = factor * (sizeof(Bits) == 1 ? DecodeE8M0(fetched_[i]) : wide);
      fetched_[i] =
          __ldca(reinterpret_cast<const Bits*>(rows_[i]) + next_block * scales_.col_stride);
    }
  }

  const Matrix& scales_;
  const char* rows_[kPerLane];
  uint32_t fetched_[kPerLane] = {};
  float current_[kPerLane];
};

template <class Tile>
struct WeightScales : WarpScales<Tile::kWarpRows> {
  __device__ WeightScales(const Operands& product, const sm80::Place& place)
      : WarpScales<Tile::kWarpRows>(product.b_scale.first,
                                    place.expert * product.b_scale.layer_stride,
                                    place.first_row + place.warp_row, place.first_row + place.rows,
                                    product.b_scale_shift()) {}
};

}  // namespace warpkiln::matmul::fp8
