// Brings scales to the tile kernel's consumers. They have any strides and dtype, so TMA cannot.
//
// A lone warp cannot keep up with the stages one by one. So scales travel in batches of several
// blocks of K, through two slots of their own, each filled by one warp.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/sm90/tile_shape.h"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln::fp8_gemm {

template <TileShape kShape>
struct alignas(16) ScaleSlot {
  static constexpr int kBatch = kShape.scale_batch();
  // A warp loads kRowsAtOnce rows by kBatch blocks, which coalesces in either memory order.
  static constexpr int kRowsAtOnce = 32 / kBatch;
  static constexpr int kBRows = RoundUp(kShape.b_scales(), kRowsAtOnce);

  sm90::Barrier full;  // Named barrier `slot` tells that it is empty again.
  alignas(16) float a[kBatch][kShape.rows + kRowsAtOnce];  // Padded against bank conflicts.
  float b[kBatch][kBRows];

  // One warp. It loads before it waits for the slot, so the latency is hidden.
  __device__ void Fill(const Operands& op, RowTile tile, int col, int first_block, int slot,
                       bool in_use) {
    const int row = sm90::LaneIndex() / kBatch, d = sm90::LaneIndex() % kBatch;
    const int block = min(first_block + d, op.k_blocks - 1);
    float a_values[kShape.rows / kRowsAtOnce], b_values[kBRows / kRowsAtOnce];
    LoadColumn(op.a_scale, tile.row + row, tile.end_row, block, a_values);
    // With 128 x 128 blocks, one value a lane covers the tile.
    static_assert(kShape.row_scales || kBRows == kRowsAtOnce);
    const int b_row = (col + row * kShape.scale_cols()) >> op.b_scale_shift;
    LoadColumn(op.b_scale[tile.expert], b_row, ((op.n - 1) >> op.b_scale_shift) + 1, block,
               b_values);
    if (in_use) cutlass::arch::NamedBarrier::sync(kSharers, slot);
    Spread(a_values, a[d] + row);
    Spread(b_values, b[d] + row);
    full.arrive();
  }

  // Each consumer warp, once it has read the slot.
  static __device__ void Release(int slot) { cutlass::arch::NamedBarrier::arrive(kSharers, slot); }

 private:
  static constexpr int kSharers = 32 * (kShape.consumer_warps() + 1);

  // Every kRowsAtOnce-th row. Those from `end_row` on affect nothing that is stored.
  template <int N>
  static __device__ void LoadColumn(const Matrix& scales, int row, int end_row, int block,
                                    float (&values)[N]) {
    const auto load = [&]<class T>(T) {
      const T* from = static_cast<const T*>(scales.data) + scales.Offset(row, block);
#pragma unroll
      for (int i = 0; i < N; ++i, from += kRowsAtOnce * scales.row_stride) {
        asm("" : "+l"(from));  // Or the compiler keeps all N offsets in registers.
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

  template <int N>
  static __device__ void Spread(const float (&values)[N], float* to) {
#pragma unroll
    for (int i = 0; i < N; ++i) to[i * kRowsAtOnce] = values[i];
  }
};

}  // namespace warpkiln::fp8_gemm
