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

  __device__ TileEpilogue(const TileParams& params, const CUtensorMap& map, char* shared, int warp)
      : p_(params),
        map_(map),
        buffer_(shared + warp * (kShape.staging_bytes() / kShape.consumer_warps())) {}
  __device__ ~TileEpilogue() { Drain(); }

  // Only the first `rows` rows are written.
  __device__ void Store(const Sum& sum, int row, int rows, int col) {
    if (rows <= 0 || col >= p_.op.n) return;
    if (!p_.store_by_tma) return StoreElements(sum, row, rows, col);
    Drain();
    p_.op.out.dtype == DType::kBFloat16 ? Stage<__nv_bfloat16>(sum) : Stage<__half>(sum);
    sm90::FenceForAsyncReads();
    __syncwarp();
    // A whole box would run on into the next group.
    if (rows < sm90::kWarpRows) return SendRows(row, rows, col);
    row_ = row, col_ = col, sent_ = 0;
    SendBoxes<kPaces ? kBox : kCols>();
  }

  // For each stage of the next tile.
  __device__ void SendMore() {
    if (kPaces && sent_ < kCols) SendBoxes<kBox>();
  }

 private:
  static constexpr int kCols = kShape.cols;
  static constexpr int kBox = kShape.box_cols(), kBoxBytes = sm90::kWarpRows * kBox * 2;
  // Loads queue behind stores, and the widest tiles have too few stages to ride that out.
  static constexpr bool kPaces = kShape.parts() > 1;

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

  // The next kCount columns. They leave while the next tile is multiplied.
  template <int kCount>
  __device__ __forceinline__ void SendBoxes() {
    if (cute::elect_one_sync()) {
#pragma unroll
      for (int c = sent_; c < sent_ + kCount; c += kBox) {
        sm90::StoreBox(map_, row_, col_ + c, buffer_ + c * (kBoxBytes / kBox));
      }
      sm90::CommitStores();
    }
    __syncwarp();
    sent_ += kCount;
  }

  __device__ void Drain() {
#pragma unroll 1
    while (kPaces && sent_ < kCols) SendBoxes<kBox>();
    sm90::AwaitStoreReads();
    __syncwarp();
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

  // For any output. Going through the buffer, eight rows at a time, keeps the code small.
  // Neighbours swap places: a 64-bit store ties its registers to their banks, and each sum must
  // end up in the other bank than its product, or the main loop's FFMAs are a sixth slower.
  __device__ __forceinline__ void StoreElements(const Sum& sum, int row, int rows, int col) const {
    const Matrix& out = p_.op.out;
    auto& squares = *reinterpret_cast<float (*)[kCols / 8][8][8]>(buffer_);
    const int lane = sm90::LaneIndex();
#pragma unroll
    for (int top = 0; top < sm90::kWarpRows; top += 8) {
#pragma unroll
      for (int i = 0; i < kCols / 4; ++i) {
        squares[i / 2][lane / 4][lane % 4 * 2 + i % 2] = sum[i / 2 * 4 + top / 4 + (i % 2 ^ 1)];
      }
      __syncwarp();
#pragma unroll 1
      for (int c = lane; c < min(kCols, p_.op.n - col); c += 32) {
#pragma unroll 1
        for (int r = 0; r < min(8, rows - top); ++r) {
          StoreFloat(out.data, out.dtype, out.Offset(row + top + r, col + c),
                     squares[c / 8][r][c % 8 ^ 1]);
        }
      }
      __syncwarp();
    }
  }

  const TileParams& p_;
  const CUtensorMap& map_;
  char* buffer_;
  int row_ = 0, col_ = 0;  // Of what the buffer holds.
  int sent_ = kCols;
};

}  // namespace warpkiln::fp8_gemm
