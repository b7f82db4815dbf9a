// Writes the result of a warp whose operands were swapped: its 16 accumulator rows are columns of
// the output, and its accumulator columns are rows.
#pragma once

#include "kernels/common/matrix.h"
#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/barrier.cuh"

namespace warpkiln {

// Where a warp's result starts, and where it must stop.
struct OutputPatch {
  int row, end_row;
  int col, end_col;
};

// Whether StoreTransposed can write vectors, given that patches start at multiples of 4 columns.
inline bool TakesTransposedVectors(const Matrix& out, int cols) {
  return SizeOf(out.dtype) == 2 && out.RowsAlignedTo(8) && cols % 4 == 0;
}

// Transposes an 8 x 8 matrix of 16-bit values, of which lane t holds row t/4, columns 2(t%4), +1.
__device__ __forceinline__ uint32_t Transpose8x8(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Four lanes write one 32-byte sector of a row.
template <class T, int N>
__device__ __forceinline__ void StoreTransposedVectors(const float (&sum)[N], const Matrix& out,
                                                       OutputPatch patch) {
  const int lane = sm90::LaneIndex();
  const bool odd = lane % 2;
  const int row = patch.row + lane / 4, col = patch.col + odd * 8 + (lane & 2) * 2;
  T* to = static_cast<T*>(out.data) + row * out.row_stride + col;
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    const uint32_t low = Transpose8x8(PackPair<T>(sum[i], sum[i + 1]));
    const uint32_t high = Transpose8x8(PackPair<T>(sum[i + 2], sum[i + 3]));
    const uint32_t traded = __shfl_xor_sync(~0u, odd ? low : high, 1);
    if (row + 2 * i < patch.end_row && col < patch.end_col) {
      *reinterpret_cast<uint2*>(to + 2 * i * out.row_stride) =
          odd ? uint2{traded, high} : uint2{low, traded};
    }
  }
}

template <class T, int N>
__device__ __forceinline__ void StoreTransposedElements(const float (&sum)[N], const Matrix& out,
                                                        OutputPatch patch) {
  const int lane = sm90::LaneIndex();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int row = patch.row + i / 4 * 8 + lane % 4 * 2 + i % 2;
    const int col = patch.col + lane / 4 + i / 2 % 2 * 8;
    if (row < patch.end_row && col < patch.end_col) {
      static_cast<T*>(out.data)[out.Offset(row, col)] = T(sum[i]);
    }
  }
}

template <int N>
__device__ __forceinline__ void StoreTransposed(const float (&sum)[N], const Matrix& out,
                                                OutputPatch patch, bool vectors) {
  WithFloatType(out.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) {
      if (vectors) return StoreTransposedVectors<T>(sum, out, patch);
    }
    StoreTransposedElements<T>(sum, out, patch);
  });
}

}  // namespace warpkiln
