// Writes a warp's 16 rows of a tile. Each warp has its own buffer, so none waits for another.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/fp8_gemm/sm90/tile_shape.h"

namespace warpkiln::fp8_gemm {

// For 16-bit outputs with aligned rows. The stores drain while the next tile is multiplied.
template <TileShape kShape, class T>
__device__ __forceinline__ void StoreByTma(const float (&sum)[kShape.cols / 2],
                                           const CUtensorMap& map, int row, int col, char* buffer) {
  constexpr int kBox = kShape.box_cols(), kBoxBytes = sm90::kWarpRows * kBox * 2;
  constexpr int kStaged = kShape.staged_cols(), kCols = kShape.cols;
  const int lane = sm90::LaneIndex();
#pragma unroll
  for (int first = 0; first < kCols; first += kStaged) {
    if (lane == 0) sm90::AwaitStoreReads();
    __syncwarp();
#pragma unroll
    for (int c = 0; c < kStaged; c += 16) {
      if (first + c >= kCols) break;
      const float* v = sum + (first + c) / 2;
      const int offset = lane % 16 * kBox * 2 + c % kBox * 2 + lane / 16 * 16;
      char* to = buffer + c / kBox * kBoxBytes + sm90::Swizzle<kBox * 2>(offset);
      cute::SM90_U32x4_STSM_N::copy(PackPair<T>(v[0], v[1]), PackPair<T>(v[2], v[3]),
                                    PackPair<T>(v[4], v[5]), PackPair<T>(v[6], v[7]),
                                    *reinterpret_cast<cute::uint128_t*>(to));
    }
    sm90::FenceForAsyncReads();
    __syncwarp();
    if (lane == 0) {
#pragma unroll
      for (int c = 0; c < kStaged; c += kBox) {
        if (first + c < kCols)
          sm90::StoreBox(map, row, col + first + c, buffer + c / kBox * kBoxBytes);
      }
      sm90::CommitStores();
    }
  }
}

// For any output. Going through the buffer 16 columns at a time keeps the code small.
template <int N>
__device__ __forceinline__ void StoreByThreads(const float (&sum)[N], const Operands& op, int row,
                                               int col, char* buffer) {
  auto& square = *reinterpret_cast<float (*)[16][16]>(buffer);
  const int lane = sm90::LaneIndex();
#pragma unroll
  for (int c = 0; c < 2 * N; c += 16) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      square[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] = sum[c / 2 + i];
    }
    __syncwarp();
    const int n = col + c + lane % 16;
#pragma unroll 1
    for (int r = lane / 16; r < min(16, op.m - row) && n < op.n; r += 2) {
      StoreFloat(op.out.data, op.out.dtype, op.out.Offset(row + r, n), square[r][lane % 16]);
    }
    __syncwarp();
  }
}

}  // namespace warpkiln::fp8_gemm
