// Writes a warp's 16 rows of a tile. Each warp has its own buffer, so none waits for another.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/fp8_gemm/sm90/tile_ring.cuh"

namespace warpkiln::fp8_gemm {

template <TileShape kShape>
class TileEpilogue {
 public:
  using Sum = float[kShape.cols / 2];

  __device__ TileEpilogue(const TileParams& params, char* shared, int warp)
      : p_(params), buffer_(shared + warp * (kShape.staging_bytes() / kShape.consumer_warps())) {}
  __device__ ~TileEpilogue() {
    if (sm90::LaneIndex() == 0) sm90::AwaitStoreReads();
  }

  // Only the first `rows` rows are written.
  __device__ void Store(const Sum& sum, int row, int rows, int col) const {
    if (rows <= 0 || col >= p_.op.n) return;
    if (!p_.store_by_tma) return StoreElements(sum, row, rows, col);
    if (sm90::LaneIndex() == 0) sm90::AwaitStoreReads();
    __syncwarp();
    p_.op.out.dtype == DType::kBFloat16 ? Stage<__nv_bfloat16>(sum) : Stage<__half>(sum);
    sm90::FenceForAsyncReads();
    __syncwarp();
    // A whole box would run on into the next group.
    rows >= sm90::kWarpRows ? SendBoxes(row, col) : SendRows(row, rows, col);
  }

 private:
  static constexpr int kCols = kShape.cols;
  static constexpr int kBox = kShape.box_cols(), kBoxBytes = sm90::kWarpRows * kBox * 2;

  // The 16 bytes that start at a column of a row.
  __device__ char* Staged(int row, int col) const {
    return buffer_ + col / kBox * kBoxBytes +
           sm90::Swizzle<kBox * 2>((row * kBox + col % kBox) * 2);
  }

  template <class T>
  __device__ __forceinline__ void Stage(const Sum& sum) const {
    const int lane = sm90::LaneIndex();
#pragma unroll
    for (int c = 0; c < kCols; c += 16) {
      const float* v = sum + c / 2;
      char* to = Staged(lane % 16, c % kBox + lane / 16 * 8) + c / kBox * kBoxBytes;
      cute::SM90_U32x4_STSM_N::copy(PackPair<T>(v[0], v[1]), PackPair<T>(v[2], v[3]),
                                    PackPair<T>(v[4], v[5]), PackPair<T>(v[6], v[7]),
                                    *reinterpret_cast<cute::uint128_t*>(to));
    }
  }

  // These stores drain while the next tile is multiplied.
  __device__ __forceinline__ void SendBoxes(int row, int col) const {
    if (sm90::LaneIndex() != 0) return;
#pragma unroll
    for (int c = 0; c < kCols; c += kBox) {
      sm90::StoreBox(p_.out_map, row, col + c, buffer_ + c / kBox * kBoxBytes);
    }
    sm90::CommitStores();
  }

  __device__ void SendRows(int row, int rows, int col) const {
    const Matrix& out = p_.op.out;
    const int c = sm90::LaneIndex() * 8;
    if (c >= min(kCols, p_.op.n - col)) return;
    uint16_t* to = static_cast<uint16_t*>(out.data) + row * out.row_stride + col + c;
#pragma unroll 2
    for (int r = 0; r < rows; ++r, to += out.row_stride) {
      *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(Staged(r, c));
    }
  }

  // For any output. Going through the buffer 16 columns at a time keeps the code small.
  // Neighbours swap places: a 64-bit store ties its registers to their banks, and each sum must
  // end up in the other bank than its product, or the main loop's FFMAs are a sixth slower.
  __device__ __forceinline__ void StoreElements(const Sum& sum, int row, int rows, int col) const {
    const Matrix& out = p_.op.out;
    auto& square = *reinterpret_cast<float (*)[16][16]>(buffer_);
    const int lane = sm90::LaneIndex();
#pragma unroll
    for (int c = 0; c < kCols; c += 16) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        square[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] = sum[c / 2 + (i ^ 1)];
      }
      __syncwarp();
      const int n = col + c + lane % 16;
#pragma unroll 1
      for (int r = lane / 16; r < min(16, rows) && n < p_.op.n; r += 2) {
        StoreFloat(out.data, out.dtype, out.Offset(row + r, n), square[r][lane % 16 ^ 1]);
      }
      __syncwarp();
    }
  }

  const TileParams& p_;
  char* buffer_;
};

}  // namespace warpkiln::fp8_gemm
