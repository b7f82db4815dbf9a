// A block multiplies a tile of 16 rows and 128 columns in float32, a column a thread. It reads the
// weights as single bytes, so no stride or alignment is a problem.
#include "kernels/device/grid.cuh"
#include "kernels/matmul/rows_of.cuh"
#include "kernels/mx_gemm/simt/simt.h"
#include "kernels/quantize/mx_codes.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::mx_gemm {

constexpr int kTileRows = 16, kThreads = 128;

static __device__ uint8_t ByteAt(const Matrix& matrix, int row, int col) {
  return static_cast<const uint8_t*>(matrix.data)[matrix.Offset(row, col)];
}

static __device__ float FloatAt(const Matrix& matrix, int row, int col) {
  return matrix.data ? LoadFloat(matrix.data, matrix.dtype, matrix.Offset(row, col)) : 0;
}

// Values k and k + 1 of a row, unscaled.
static __device__ float2 WeightPair(const Matrix& b, MxFormat format, int row, int k) {
  if (format != MxFormat::kE2M1) {
    return DecodeFp8Pair(ByteAt(b, row, k) | ByteAt(b, row, k + 1) << 8, format);
  }
  const uint8_t byte = ByteAt(b, row, k / 2);
  return {DecodeE2M1(byte), DecodeE2M1(byte >> 4)};
}

__global__ __launch_bounds__(kThreads) void SimtKernel(const __grid_constant__ Operands op) {
  alignas(16) __shared__ float a[kMxBlockSize][kTileRows + 4];
  const Problem& problem = op.problem;
  const int tiles_n = CeilDiv(problem.n, kThreads), tile_m = blockIdx.x / tiles_n;
  const int col = blockIdx.x % tiles_n * kThreads + threadIdx.x, b_row = min(col, problem.n - 1);
  AwaitPreviousKernel();
  if (tile_m >= op.row_tiles.count()) return;
  const auto [expert, first_row, end_row] = RowsOf(op.row_tiles, tile_m);
  const Matrix b = op.b[expert], b_scale = op.b_scale[expert];

  float sum[kTileRows] = {};
  for (int first = 0; first < problem.k; first += kMxBlockSize) {
    __syncthreads();
    for (int i = threadIdx.x; i < kTileRows * kMxBlockSize; i += kThreads) {
      const int row = min(first_row + i / kMxBlockSize, end_row - 1);
      const int k = i % kMxBlockSize;
      const float rest = problem.a_is_float16 ? FloatAt(op.a[1], row, first + k) : 0;
      a[k][i / kMxBlockSize] = FloatAt(op.a[0], row, first + k) + rest;
    }
    __syncthreads();
    const float scale = b_scale.data ? DecodeE8M0(ByteAt(b_scale, b_row, first / kMxBlockSize)) : 1;
    float partial[kTileRows] = {};
#pragma unroll 4
    for (int k = 0; k < kMxBlockSize; k += 2) {
      const float2 pair = WeightPair(b, problem.format, b_row, first + k);
      // Rounded as the tensor-core kernels round a weight below bfloat16's normal range.
      const float2 weights =
          __bfloat1622float2(__floats2bfloat162_rn(pair.x * scale, pair.y * scale));
#pragma unroll
      for (int i = 0; i < kTileRows; ++i) {
        partial[i] = fmaf(a[k + 1][i], weights.y, fmaf(a[k][i], weights.x, partial[i]));
      }
    }
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) sum[i] += partial[i];
  }

  const float bias = FloatAt(op.bias, expert, b_row);
#pragma unroll
  for (int i = 0; i < kTileRows; ++i) {
    const int row = first_row + i;
    if (row >= end_row || col >= problem.n) return;
    const float result = sum[i] + bias + FloatAt(op.acc, row, col);
    StoreFloat(op.out.data, op.out.dtype, op.out.Offset(row, col), result);
  }
}

Variant SimtVariant() {
  return {
      .name = "simt",
      .refusal = [](const Problem&, const DeviceFacts&) -> const char* { return nullptr; },
      .schedules =
          [](const Problem&, const DeviceFacts&) {
            return std::vector<Schedule>{{.cost_us = INFINITY, .tile_rows = kTileRows}};
          },
      .launch =
          [](const Operands& op, const Schedule&, Stream stream) {
            const unsigned tiles_m = op.problem.max_row_tiles(kTileRows);
            Launch<SimtKernel>({tiles_m * CeilDiv(op.problem.n, kThreads), kThreads}, op, stream);
          },
  };
}

}  // namespace warpkiln::mx_gemm
