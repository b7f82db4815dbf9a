// Writes a warp's 16 rows of each tile, through a buffer of its own.
//
// A 16-bit result is only rounded when its tile ends. It waits in registers, and leaves by
// TMA, a box with each step of the next tile, so the tensor cores hardly pause between tiles.
#pragma once

#include "kernels/gemm/sm90/pipeline.cuh"

namespace warpkiln::gemm::hopper {

struct Corner {
  int layer, row, col;
};

inline bool LeavesByTma(const Operands& op) {
  const MatrixStack& acc = op.acc;
  const bool has_pairs = acc.first.dtype == op.out.first.dtype && acc.first.RowsAlignedTo(4) &&
                         acc.layer_stride % 2 == 0;
  return SizeOf(op.out.first.dtype) == 2 && TmaCanAddress(op.out) &&
         TmaCanStore(op.out.first, op.n) && (!acc.first.data || has_pairs);
}

template <int kCols>
class TileOutput {
 public:
  using Sum = float[kCols / 2];

  // `map` is null unless LeavesByTma(op).
  __device__ TileOutput(const Operands& op, const CUtensorMap* map, char* buffer)
      : op_(op), map_(map), buffer_(buffer) {}

  __device__ __forceinline__ void Take(const Sum& sum, Corner corner) {
    SendAll();
    const bool inside = corner.row < op_.m;
    if (inside && !map_) WriteElements(sum, corner);
    op_.out.first.dtype == DType::kBFloat16 ? Round<__nv_bfloat16>(sum, corner)
                                            : Round<__half>(sum, corner);
    corner_ = corner;
    waiting_ = inside && map_ ? kBoxes : 0;
  }

  __device__ __forceinline__ void SendOne() {
    if (waiting_ == 0) return;
    const int lane = sm90::LaneIndex();
    char* box = buffer_ + half_;
    if (lane == 0) cute::tma_store_wait<1>();
    __syncwarp();
    const uint32_t row = cute::cast_smem_ptr_to_uint(box) +
                         sm90::Swizzle<kRowBytes>(lane % 16 * kRowBytes + lane / 16 * 16);
#pragma unroll
    for (int i = 0; i < kBoxes * kBoxRegisters; i += 4) {
      if (i / kBoxRegisters != kBoxes - waiting_) continue;  // Registers cannot be indexed.
      asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       row ^ i % kBoxRegisters * 8),
                   "r"(pairs_[i]), "r"(pairs_[i + 1]), "r"(pairs_[i + 2]), "r"(pairs_[i + 3])
                   : "memory");
    }
    sm90::FenceForAsyncReads();
    __syncwarp();
    if (lane == 0) {
      const int col = corner_.col + FirstColumnOf(kBoxes - waiting_);
      cute::SM90_TMA_STORE_3D::copy(map_, box, col, corner_.row, corner_.layer);
      sm90::CommitStores();
    }
    half_ ^= TileLayout::kWarpBufferBytes / 2;
    --waiting_;
  }

  __device__ __forceinline__ void Finish() {
    SendAll();
    if (sm90::LaneIndex() == 0) sm90::AwaitStoreReads();
  }

 private:
  static constexpr int kBoxes = CeilDiv(kCols, kBoxCols), kBoxRegisters = kBoxCols / 4;

  // The last box may overlap the one before, and writes the same values there.
  static constexpr int FirstColumnOf(int box) { return std::min(box * kBoxCols, kCols - kBoxCols); }

  __device__ __forceinline__ void SendAll() {
#pragma unroll 1
    while (waiting_) SendOne();
  }

  // The first of the two sums that go into pairs_[i].
  static constexpr int SumIndexOf(int i) {
    return FirstColumnOf(i / kBoxRegisters) / 2 + i % kBoxRegisters * 2;
  }

  // It must not change `sum`, or ptxas serialises the products.
  template <class T>
  __device__ __forceinline__ void Round(const Sum& sum, Corner corner) {
    if (map_ && op_.acc.first.data) {
      LoadAcc(corner);
#pragma unroll
      for (int i = 0; i < kBoxes * kBoxRegisters; ++i) {
        const auto acc = BitCast<Vector<T, 2>>(pairs_[i]);
        pairs_[i] = PackPair<T>(sum[SumIndexOf(i)] + float(acc.values[0]),
                                sum[SumIndexOf(i) + 1] + float(acc.values[1]));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kBoxes * kBoxRegisters; ++i) {
        pairs_[i] = PackPair<T>(sum[SumIndexOf(i)], sum[SumIndexOf(i) + 1]);
      }
    }
  }

  // Into the registers that the result will take, so that all loads are in flight at once.
  __device__ __forceinline__ void LoadAcc(Corner corner) {
    const Matrix acc = op_.acc[corner.layer];
    const int lane = sm90::LaneIndex();
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      const int row = corner.row + lane / 4 + 8 * below;
      const int cols = row < op_.m ? op_.n - corner.col : 0;
      const uint32_t* from = static_cast<const uint32_t*>(acc.data) +
                             (row * acc.row_stride + corner.col) / 2 + lane % 4;
#pragma unroll
      for (int i = below; i < kBoxes * kBoxRegisters; i += 2) {
        const int col = SumIndexOf(i) / 4 * 8;
        pairs_[i] = col < cols ? from[col / 2] : 0;
      }
    }
  }

  // For any output and any acc. The sums cross the buffer so that a lane has a column.
  __device__ __forceinline__ void WriteElements(const Sum& sum, Corner corner) const {
    const int lane = sm90::LaneIndex();
    const auto cell = [&](int row, int col) {
      return reinterpret_cast<float*>(buffer_) + row * 32 + (col ^ row % 4 * 8);
    };
#pragma unroll 1
    for (int first = 0; first < min(kCols, op_.n - corner.col); first += 32) {
#pragma unroll
      for (int i = 0; i < kCols / 2; i += 2) {
        if (i / 16 * 32 != first) continue;
        *reinterpret_cast<float2*>(cell(lane / 4 + i % 4 * 4, i % 16 / 4 * 8 + lane % 4 * 2)) = {
            sum[i], sum[i + 1]};
      }
      __syncwarp();
      float column[sm90::kWarpRows];
#pragma unroll
      for (int row = 0; row < sm90::kWarpRows; ++row) column[row] = *cell(row, lane);
      __syncwarp();
      if (first + lane < min(kCols, op_.n - corner.col)) {
        WriteColumn(column, {corner.layer, corner.row, corner.col + first + lane});
      }
    }
  }

  __device__ __forceinline__ void WriteColumn(float (&column)[sm90::kWarpRows], Corner top) const {
    const int rows = op_.m - top.row;
    if (op_.acc.first.data) {
      const Matrix acc = op_.acc[top.layer];
      WithFloatType(acc.dtype, [&]<class T>(T) {
        const T* from = static_cast<const T*>(acc.data) + acc.Offset(top.row, top.col);
#pragma unroll
        for (int row = 0; row < sm90::kWarpRows; ++row) {
          column[row] += float(from[min(row, rows - 1) * acc.row_stride]);
        }
      });
    }
    const Matrix out = op_.out[top.layer];
    WithFloatType(out.dtype, [&]<class T>(T) {
      T* to = static_cast<T*>(out.data) + out.Offset(top.row, top.col);
#pragma unroll
      for (int row = 0; row < sm90::kWarpRows; ++row, to += out.row_stride) {
        if (row < rows) *to = T(column[row]);
      }
    });
  }

  const Operands& op_;
  const CUtensorMap* map_;
  char* buffer_;
  int half_ = 0;     // Of the buffer, for the next box.
  int waiting_ = 0;  // Boxes.
  Corner corner_;
  uint32_t pairs_[kBoxes * kBoxRegisters];
};

}  // namespace warpkiln::gemm::hopper
