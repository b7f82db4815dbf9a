// A block multiplies a 64 x 64 tile in float32, 4 x 4 outputs a thread. It reads single bytes, so
// no stride or alignment is a problem.
#include "kernels/device/convert.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/fp8_gemm/simt/simt.h"
#include "kernels/matmul/rows_of.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::fp8_gemm {

constexpr int kTile = 64, kStep = 32, kPerThread = 4, kThreads = 256;
using Slab = float[kStep][kTile + kPerThread];

// Decodes kStep columns of a tile's rows, with zeros outside the matrix.
static __device__ void LoadSlab(const Matrix& matrix, int first_row, int rows, int first_col,
                                int cols, Slab& slab) {
  const bool along_k =
      matrix.col_stride <= matrix.row_stride;  // Neighbouring lanes, for coalescing.
  const auto* codes = static_cast<const __nv_fp8_e4m3*>(matrix.data);
#pragma unroll
  for (int pass = 0; pass < kTile * kStep / kThreads; ++pass) {
    const int i = pass * kThreads + threadIdx.x;
    const int row = along_k ? i / kStep : i % kTile, col = along_k ? i % kStep : i / kTile;
    const bool inside = first_row + row < rows && first_col + col < cols;
    slab[col][row] = inside ? float(codes[matrix.Offset(first_row + row, first_col + col)]) : 0;
  }
}

static __device__ float At(const Matrix& matrix, int row, int col) {
  return LoadFloat(matrix.data, matrix.dtype, matrix.Offset(row, col));
}

__global__ __launch_bounds__(kThreads) void SimtKernel(const __grid_constant__ Operands p) {
  alignas(16) __shared__ Slab a, b;
  const int tiles_n = CeilDiv(p.n, kTile);
  const int tile_m = blockIdx.x / tiles_n, tile_col = blockIdx.x % tiles_n * kTile;
  const int row = threadIdx.x / (kTile / kPerThread) * kPerThread;
  const int col = threadIdx.x % (kTile / kPerThread) * kPerThread;
  AwaitPreviousKernel();
  if (tile_m >= p.row_tiles.count()) return;
  const auto [expert, tile_row, end_row] = RowsOf(p.row_tiles, tile_m);

  float sum[kPerThread][kPerThread] = {};
  for (int block = 0; block < p.k_blocks; ++block) {
    float partial[kPerThread][kPerThread] = {};
    for (int k = block * kBlockK; k < min((block + 1) * kBlockK, p.k); k += kStep) {
      __syncthreads();
      LoadSlab(p.a, tile_row, end_row, k, p.k, a);
      LoadSlab(p.b[expert], tile_col, p.n, k, p.k, b);
      __syncthreads();
#pragma unroll 4
      for (int step = 0; step < kStep; ++step) {
#pragma unroll
        for (int i = 0; i < kPerThread; ++i) {
#pragma unroll
          for (int j = 0; j < kPerThread; ++j) partial[i][j] += a[step][row + i] * b[step][col + j];
        }
      }
    }
    float a_scale[kPerThread], b_scale[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      a_scale[i] = At(p.a_scale, min(tile_row + row + i, end_row - 1), block);
      b_scale[i] =
          At(p.b_scale[expert], min(tile_col + col + i, p.n - 1) >> p.b_scale_shift, block);
    }
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
#pragma unroll
      for (int j = 0; j < kPerThread; ++j) sum[i][j] += a_scale[i] * b_scale[j] * partial[i][j];
    }
  }

#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    const int n = tile_col + col + j;
    const float bias = p.bias.data && n < p.n ? At(p.bias, expert, n) : 0;
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int m = tile_row + row + i;
      if (m < end_row && n < p.n)
        StoreFloat(p.out.data, p.out.dtype, p.out.Offset(m, n), sum[i][j] + bias);
    }
  }
}

Variant SimtVariant() {
  return {
      .name = "simt",
      .refusal = [](const Problem&, const DeviceFacts&) -> const char* { return nullptr; },
      // It rounds differently from the tensor cores, so it must not win for some M and lose for
      // others. It is the last resort instead.
      .schedules =
          [](const Problem&, const DeviceFacts&) {
            return std::vector<Schedule>{{.cost_us = INFINITY, .tile_rows = kTile}};
          },
      .launch =
          [](const Operands& op, const Schedule&, Stream stream) {
            const unsigned blocks =
                MaxRowTiles(op.m, op.b.layers, op.max_group_rows, kTile) * CeilDiv(op.n, kTile);
            Launch<SimtKernel>({blocks, kThreads}, op, stream);
          },
  };
}

}  // namespace warpkiln::fp8_gemm
