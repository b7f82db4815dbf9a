// Brings scales to the tile kernel's consumers, whatever their strides and dtype.
//
// A lone warp cannot keep up with the stages one by one. So scales travel in batches of several
// blocks of K, through two slots of their own, each filled by one warp.
#pragma once

#include "kernels/fp8_gemm/sm90/tile_geometry.h"
#include "kernels/matmul/sm90/tile_kernel.cuh"

namespace warpkiln::matmul::fp8 {

struct ScaleSource {
  int m, n, k_blocks;
  int b_shift;
  RowOrder order;
  Matrix a;
  MatrixStack b;
};

template <TileGeometry kShape>
class alignas(128) ScaleSlot {
 public:
  static constexpr int kBatch = kShape.scale_batch(), kScaleCols = kShape.scale_cols();

  sm90::Barrier full;  // Named barrier `slot` tells that it is empty again.

  // Whose scales these are. Consumers would otherwise work it out, with the tensor cores idle.
  __device__ OutputTile tile() const { return tile_; }
  // The scales of the batch's block d.
  __device__ float a(int row, int d) const { return a_[row][d]; }
  __device__ float b(int index, int d) const { return b_[d][index]; }

  // Which scale of b a tile's column has, and back.
  static constexpr int IndexOf(int col) {
    return kShape.gated ? col / (2 * kScaleCols) * 2 + col / 8 % 2 : col / kScaleCols;
  }
  static constexpr int FirstColumnOf(int index) {
    return kShape.gated ? index / 2 * 2 * kScaleCols + index % 2 * 8 : index * kScaleCols;
  }

  // One warp. It loads before it waits for the slot, so the latency is hidden. Its loads hold up
  // the products, so TMA brings the scales of `a_rows` rows if there is an `a_map`.
  __device__ void Fill(const ScaleSource& source, const CUtensorMap* a_map, int a_rows,
                       OutputTile tile, int first_block, int slot, bool in_use) {
    const auto await_slot = [&] {
      if (in_use) cutlass::arch::NamedBarrier::sync(kSharers, slot);
    };
    const auto copy_a = [&] {
      if (cute::elect_one_sync()) {
        full.expect_transaction(a_rows * sizeof(a_[0]));
        sm90::LoadBox(*a_map, tile.row, first_block, a_, full);
      }
      __syncwarp();
    };
    if (!in_use) {
      AwaitPreviousKernelOnly();
      if (a_map) copy_a();  // At once, or it would queue behind a whole ring of tiles.
    }

    const int lane = sm90::LaneIndex(), row = lane / kBatch, d = lane % kBatch;
    const int block = min(first_block + d, source.k_blocks - 1);
    const Matrix b = source.b[tile.layer];
    float b_values[kBRows / kRowsAtOnce];
    if constexpr (kShape.row_scales) {
      LoadColumn(b, tile.col + row, source.n, block, b_values);
    } else {
#pragma unroll
      for (int i = 0; i < kBRows / kRowsAtOnce; ++i) {
        const int col = min(tile.col + FirstColumnOf(row + i * kRowsAtOnce), source.n - 1);
        const int b_row = (kShape.gated ? source.order[col] : col) >> source.b_shift;
        float value[1];
        LoadColumn(b, b_row, b_row + 1, block, value);
        b_values[i] = value[0];
      }
    }
    if (a_map) {
      await_slot();
      if (in_use) copy_a();
    } else {
      float values[kShape.rows / kRowsAtOnce];
      LoadColumn(source.a, tile.row + row, tile.end_row, block, values);
      await_slot();
#pragma unroll
      for (int i = 0; i < kShape.rows / kRowsAtOnce; ++i) a_[row + i * kRowsAtOnce][d] = values[i];
    }
#pragma unroll
    for (int i = 0; i < kBRows / kRowsAtOnce; ++i) b_[d][row + i * kRowsAtOnce] = b_values[i];
    if (lane == 0) tile_ = tile;
    full.arrive();
  }

  // Each consumer warp, once it has read the slot.
  static __device__ void Release(int slot) { cutlass::arch::NamedBarrier::arrive(kSharers, slot); }

 private:
  // A warp loads kRowsAtOnce rows by kBatch blocks, which coalesces in either memory order.
  static constexpr int kRowsAtOnce = 32 / kBatch;
  static constexpr int kBRows = RoundUp(kShape.b_scales(), kRowsAtOnce);
  static constexpr int kSharers = 32 * (kShape.shape().consumer_warps() + 1);

  // Every kRowsAtOnce-th row. Those from `end_row` on affect nothing that is stored.
  template <int N>
  static __device__ void LoadColumn(const Matrix& scales, int row, int end_row, int block,
                                    float (&values)[N]) {
    const auto load = [&]<class T>(T) {
      const T* from = static_cast<const T*>(scales.data) + scales.Offset(row, block);
#pragma unroll
      for (int i = 0; i < N; ++i, from += kRowsAtOnce * scales.row_stride) {
        asm("" : "+l"(from));  // Or the compiler keeps all N offsets in registers.
        __builtin_assume(__isGlobal(from));
        const T value = i * kRowsAtOnce < end_row - row ? *from : T{};
        if constexpr (sizeof(T) == 1) {
          values[i] = DecodeE8M0(value);
        } else {
          values[i] = float(value);
        }
      }
    };
    if (scales.dtype == DType::kFloat32) return load(float{});
    scales.dtype == DType::kBFloat16 ? load(__nv_bfloat16{}) : load(uint8_t{});
  }

  OutputTile tile_;
  alignas(128) float a_[kShape.rows][kBatch];
  float b_[kBatch][kBRows];
};

}  // namespace warpkiln::matmul::fp8
