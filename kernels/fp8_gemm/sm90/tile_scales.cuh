// Brings scales to the tile kernel's consumers. They have any strides and dtype, so TMA cannot.
//
// A lone warp cannot keep up with the stages one by one. So scales travel in batches of several
// blocks of K, through two slots of their own, each filled by one warp.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/fp8_gemm/sm90/tile_shape.h"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln::fp8_gemm {

template <TileShape kShape>
class alignas(16) ScaleSlot {
 public:
  static constexpr int kBatch = kShape.scale_batch();

  sm90::Barrier full;  // Named barrier `slot` tells that it is empty again.

  // The scales of the batch's block d.
  __device__ float a(int row, int d) const { return a_[d / 4][row][d % 4]; }
  __device__ float b(int index, int d) const { return b_[d][index]; }

  // One warp. It loads before it waits for the slot, so the latency is hidden. With `by_quads`,
  // each four scales of a row of `a` are 16 aligned bytes. That takes a third of the instructions,
  // each of which holds up a consumer.
  __device__ void Fill(const Operands& op, RowTile tile, int col, int first_block, bool by_quads,
                       int slot, bool in_use) {
    const int lane = sm90::LaneIndex(), row = lane / kBatch, d = lane % kBatch;
    const int block = min(first_block + d, op.k_blocks - 1);
    // With 128 x 128 blocks, one value a lane covers the tile.
    static_assert(kShape.row_scales || kBRows == kRowsAtOnce);
    const int b_row = (col + row * kShape.scale_cols()) >> op.b_scale_shift;
    float b_values[kBRows / kRowsAtOnce];
    if (!in_use) AwaitPreviousKernel();
    LoadColumn(op.b_scale[tile.expert], b_row, ((op.n - 1) >> op.b_scale_shift) + 1, block,
               b_values);
    const auto await_slot = [&] {
      if (in_use) cutlass::arch::NamedBarrier::sync(kSharers, slot);
    };

    if (by_quads) {
      float4 quads[kQuads][kShape.rows / 32];
      LoadQuads(op, tile, first_block, quads);
      await_slot();
#pragma unroll
      for (int i = 0; i < kQuads * kShape.rows / 32; ++i) {
        const int quad = i % kQuads, step = i / kQuads;
        reinterpret_cast<float4&>(a_[quad][32 * step + lane]) = quads[quad][step];
      }
    } else {
      float values[kShape.rows / kRowsAtOnce];
      LoadColumn(op.a_scale, tile.row + row, tile.end_row, block, values);
      await_slot();
#pragma unroll
      for (int i = 0; i < kShape.rows / kRowsAtOnce; ++i) {
        a_[d / 4][row + i * kRowsAtOnce][d % 4] = values[i];
      }
    }
#pragma unroll
    for (int i = 0; i < kBRows / kRowsAtOnce; ++i) b_[d][row + i * kRowsAtOnce] = b_values[i];
    full.arrive();
  }

  // Each consumer warp, once it has read the slot.
  static __device__ void Release(int slot) { cutlass::arch::NamedBarrier::arrive(kSharers, slot); }

 private:
  static constexpr int kQuads = kBatch / 4;
  // A warp loads kRowsAtOnce rows by kBatch blocks, which coalesces in either memory order.
  static constexpr int kRowsAtOnce = 32 / kBatch;
  static constexpr int kBRows = RoundUp(kShape.b_scales(), kRowsAtOnce);
  static constexpr int kSharers = 32 * (kShape.consumer_warps() + 1);

  // A lane takes every 32nd row. Rows and blocks past the end repeat the last, and affect nothing.
  static __device__ void LoadQuads(const Operands& op, RowTile tile, int first_block,
                                   float4 (&quads)[kQuads][kShape.rows / 32]) {
#pragma unroll
    for (int step = 0; step < kShape.rows / 32; ++step) {
      const int row = min(tile.row + 32 * step + sm90::LaneIndex(), tile.end_row - 1);
      const float* from = static_cast<const float*>(op.a_scale.data) + row * op.a_scale.row_stride;
      __builtin_assume(__isGlobal(from));
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const int block = quad ? min(first_block + 4 * quad, op.k_blocks - 4) : first_block;
        quads[quad][step] = *reinterpret_cast<const float4*>(from + block);
      }
    }
  }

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

  alignas(16) float a_[kQuads][kShape.rows][4];
  float b_[kBatch][kBRows];
};

}  // namespace warpkiln::fp8_gemm
