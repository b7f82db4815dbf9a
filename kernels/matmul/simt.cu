// A block multiplies a 64 x 64 tile in float32, 4 x 4 outputs a thread. It reads single elements,
// so no stride or alignment is a problem.
#include "kernels/device/grid.cuh"
#include "kernels/matmul/call.h"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/formats/decode.cuh"
#include "kernels/matmul/rows_of.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul {

constexpr int kTile = 64, kStep = 32, kPerThread = 4, kThreads = 256;
using Slab = float[kStep][kTile + kPerThread];

// kStep columns of value(row, k), for the rows from `first` to `end`, and zeros elsewhere.
template <class Value>
static __device__ void LoadSlab(bool along_k, int first, int end, int first_k, int end_k,
                                Slab& slab, Value value) {
#pragma unroll 2
  for (int i = threadIdx.x; i < kTile * kStep; i += kThreads) {
    const int row = along_k ? i / kStep : i % kTile, k = along_k ? i % kStep : i / kTile;
    slab[k][row] = first + row < end && first_k + k < end_k ? value(first + row, first_k + k) : 0;
  }
}

static __device__ void MultiplyTile(const Operands& op, int layer, RowTile tile, int first_col) {
  alignas(16) __shared__ Slab a_slab, b_slab;
  const int row = threadIdx.x / (kTile / kPerThread) * kPerThread;
  const int col = threadIdx.x % (kTile / kPerThread) * kPerThread;
  const Matrix a = op.a[layer], b_scale = op.b_scale[tile.expert],
               given = op.b[layer + tile.expert];
  const Matrix b =
      op.b_is_kn ? Matrix{given.data, given.col_stride, given.row_stride, given.dtype} : given;

  float sum[kPerThread][kPerThread] = {};  // By column, then by row.
  for (int first = 0; first < op.k; first += kStep) {
    __syncthreads();
    LoadSlab(a.col_stride <= a.row_stride, tile.row, tile.end_row, first, op.k, a_slab,
             [&](int i, int k) {
               return DecodeAt(a, i, k) + (op.planes() > 1 ? DecodeAt(op.a[1], i, k) : 0);
             });
    LoadSlab(b.col_stride <= b.row_stride, first_col, op.n, first, op.k, b_slab, [&](int i, int k) {
      if (!op.b_format.is_mx()) return DecodeAt(b, i, k);
      // Rounded as the tensor-core kernels round a weight below bfloat16's normal range.
      return float(__nv_bfloat16(DecodeAt(b, i, k) * ScaleAt(b_scale, i, k / op.b_format.block)));
    });
    __syncthreads();
    float partial[kPerThread][kPerThread] = {};
#pragma unroll 4
    for (int k = 0; k < kStep; ++k) {
#pragma unroll
      for (int i = 0; i < kPerThread * kPerThread; ++i) {
        const int x = i / kPerThread, y = i % kPerThread;
        partial[x][y] = fmaf(a_slab[k][row + y], b_slab[k][col + x], partial[x][y]);
      }
    }
    float a_scales[kPerThread], b_scales[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      a_scales[i] = b_scales[i] = 1;
      if (!op.b_format.is_fp8()) continue;
      const int block = first / kFp8BlockSize, b_row = min(first_col + col + i, op.n - 1);
      a_scales[i] = ScaleAt(op.a_scale, min(tile.row + row + i, tile.end_row - 1), block);
      b_scales[i] = ScaleAt(b_scale, b_row >> op.b_scale_shift(), block);
    }
#pragma unroll
    for (int i = 0; i < kPerThread * kPerThread; ++i) {
      const int x = i / kPerThread, y = i % kPerThread;
      sum[x][y] = fmaf(a_scales[y] * b_scales[x], partial[x][y], sum[x][y]);
    }
  }

#pragma unroll
  for (int x = 0; x < kPerThread; ++x) {
    const int top = tile.row + row, n = first_col + col + x;
    const float bias = BiasAt(op.epilogue, tile.expert, min(n, op.n - 1));
    const float factor = op.b_global_scale.At(tile.expert, min(n, op.n - 1));
#pragma unroll
    for (float& value : sum[x]) value = fmaf(value, factor, bias);
    Finish<DownColumn>(op.epilogue, layer, {top, n, tile.end_row - top, op.n - n}, sum[x]);
  }
}

__global__ __launch_bounds__(kThreads) void SimtKernel(const __grid_constant__ Operands op) {
  AwaitPreviousKernel();
  const int64_t tiles_m = op.row_tiles.count(), tiles_n = CeilDiv(op.n, kTile);
  for (int64_t i = blockIdx.x; i < op.batch * tiles_m * tiles_n; i += gridDim.x) {
    const int64_t strip = i / tiles_n;
    MultiplyTile(op, strip / tiles_m, RowsOf(op.row_tiles, strip % tiles_m), i % tiles_n * kTile);
  }
}

Variant SimtVariant() {
  return {
      .name = "simt",
      .refusal = [](const Problem&, const DeviceFacts&) -> const char* { return nullptr; },
      // It rounds differently from the tensor cores, so it must not win for some M and lose for
      // others.
      .schedules =
          [](const Problem& problem, const DeviceFacts&) {
            const int64_t tiles =
                int64_t{problem.batch} * problem.max_row_tiles(kTile) * CeilDiv(problem.n, kTile);
            return std::vector<Schedule>{{.cost_us = INFINITY,
                                          .blocks = int(std::min<int64_t>(tiles, 1 << 20)),
                                          .tile_rows = kTile,
                                          .gathers = true}};
          },
      .launch =
          [](const Operands& op, const Schedule& schedule, Stream stream) {
            Launch<SimtKernel>({unsigned(schedule.blocks), kThreads}, op, stream);
          },
  };
}

}  // namespace warpkiln::matmul
