// Writes a warp's transposed result: its accumulator rows are 16 columns of the output.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

// Transposes an 8 x 8 matrix of 16-bit values, of which lane t holds row t/4, columns 2(t%4), +1.
__device__ __forceinline__ uint32_t Transpose8x8(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Four lanes write one 32-byte sector of a row.
template <class T, int N>
__device__ __forceinline__ void StoreTransposedVectors(const float (&sum)[N], const Operands& op,
                                                       int row, int col, int end_col) {
  const int lane = sm90::LaneIndex();
  const bool odd = lane % 2;
  col += odd * 8 + (lane & 2) * 2;
  row += lane / 4;
  T* to = static_cast<T*>(op.out.data) + row * op.out.row_stride + col;
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    const uint32_t low = Transpose8x8(PackPair<T>(sum[i], sum[i + 1]));
    const uint32_t high = Transpose8x8(PackPair<T>(sum[i + 2], sum[i + 3]));
    const uint32_t traded = __shfl_xor_sync(~0u, odd ? low : high, 1);
    if (row + 2 * i < op.m && col < end_col) {
      *reinterpret_cast<uint2*>(to + 2 * i * op.out.row_stride) =
          odd ? uint2{traded, high} : uint2{low, traded};
    }
  }
}

template <class T, int N>
__device__ __forceinline__ void StoreTransposedElements(const float (&sum)[N], const Operands& op,
                                                        int row, int col, int end_col) {
  const int lane = sm90::LaneIndex();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int m = row + i / 4 * 8 + lane % 4 * 2 + i % 2, n = col + lane / 4 + i / 2 % 2 * 8;
    if (m < op.m && n < end_col) static_cast<T*>(op.out.data)[op.out.Offset(m, n)] = T(sum[i]);
  }
}

// `vectors`: the output is 16 bits wide, and N and its rows are aligned to four elements.
template <int N>
__device__ __forceinline__ void StoreTransposed(const float (&sum)[N], const Operands& op, int row,
                                                int col, int end_col, bool vectors) {
  WithFloatType(op.out.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) {
      if (vectors) return StoreTransposedVectors<T>(sum, op, row, col, end_col);
    }
    StoreTransposedElements<T>(sum, op, row, col, end_col);
  });
}

}  // namespace warpkiln::fp8_gemm
