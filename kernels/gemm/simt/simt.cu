// A block sums a 32 x 32 tile in float32, and a thread four outputs of one column. It reads single
// elements, so no stride or alignment is a problem.
#include "kernels/device/convert.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/gemm/simt/simt.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::gemm {

constexpr int kSide = 32, kWarps = 8, kRowsEach = kSide / kWarps;
using Square = float[kSide][kSide + 1];

// Zeros stand for what lies outside the matrix.
static __device__ void LoadSquare(const Matrix& matrix, int top, int rows, int left, int cols,
                                  Square& square) {
  const int col = threadIdx.x % kSide;
  for (int row = threadIdx.x / kSide; row < kSide; row += kWarps) {
    const bool inside = top + row < rows && left + col < cols;
    square[row][col] =
        inside ? LoadFloat(matrix.data, matrix.dtype, matrix.Offset(top + row, left + col)) : 0;
  }
}

static __device__ void MultiplyTile(const Operands& p, int layer, int top, int left) {
  __shared__ Square a, b;
  const int row = threadIdx.x / kSide * kRowsEach, col = threadIdx.x % kSide;
  float sum[kRowsEach] = {};
  for (int k = 0; k < p.k; k += kSide) {
    __syncthreads();
    LoadSquare(p.a[layer], top, p.m, k, p.k, a);
    p.b_is_kn ? LoadSquare(p.b[layer], k, p.k, left, p.n, b)
              : LoadSquare(p.b[layer], left, p.n, k, p.k, b);
    __syncthreads();
#pragma unroll 4
    for (int step = 0; step < kSide; ++step) {
      const float weight = p.b_is_kn ? b[step][col] : b[col][step];
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) sum[i] += a[row + i][step] * weight;
    }
  }

  const Matrix acc = p.acc[layer], out = p.out[layer];
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const int m = top + row + i, n = left + col;
    if (m >= p.m || n >= p.n) break;
    if (acc.data) sum[i] += LoadFloat(acc.data, acc.dtype, acc.Offset(m, n));
    StoreFloat(out.data, out.dtype, out.Offset(m, n), sum[i]);
  }
}

__global__ __launch_bounds__(kSide* kWarps) void SimtKernel(const __grid_constant__ Operands p) {
  const int64_t tiles_m = CeilDiv(p.m, kSide), tiles_n = CeilDiv(p.n, kSide);
  AwaitPreviousKernel();
  for (int64_t tile = blockIdx.x; tile < p.batch * tiles_m * tiles_n; tile += gridDim.x) {
    MultiplyTile(p, tile / tiles_n / tiles_m, tile / tiles_n % tiles_m * kSide,
                 tile % tiles_n * kSide);
  }
}

Variant SimtVariant() {
  return {
      .name = "simt",
      .refusal = [](const Problem&, const DeviceFacts&) -> const char* { return nullptr; },
      .schedules =
          [](const Problem& problem, const DeviceFacts&) {
            const int64_t tiles =
                int64_t{problem.batch} * CeilDiv(problem.m, kSide) * CeilDiv(problem.n, kSide);
            // The last resort.
            return std::vector<Schedule>{
                {.cost_us = INFINITY, .blocks = int(std::min<int64_t>(tiles, 1 << 20))}};
          },
      .launch =
          [](const Operands& op, const Schedule& schedule, Stream stream) {
            Launch<SimtKernel>({unsigned(schedule.blocks), kSide * kWarps}, op, stream);
          },
  };
}

}  // namespace warpkiln::gemm
