// A thread takes a few rows of one column of the result, and adds the parts in a fixed order.
#include "kernels/common/divisor.h"
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/finish_sums.h"
#include "kernels/matmul/rows_of.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul {

constexpr int kThreads = 128;

struct FinishParams {
  Epilogue epilogue;
  MatrixStack sums;
  RowTiles tiles;
  int batch, parts, cols;
  Divisor slices;  // Of a tile, along M.
};

template <int kRows>
static __device__ void FinishSlice(const FinishParams& p, int layer, int expert, Place place) {
  const Epilogue& epilogue = p.epilogue;
  // A thread has either several rows or several parts. 66 parts fill an H100.
  constexpr int kPartsInFlight = kRows == 1 ? 33 : 1;
  const bool gated = IsGated(epilogue.activation);
  const int gate = epilogue.order.next * place.col;
  float sums[2 * kRows];  // The gates, then the ups.
#pragma unroll
  for (float& sum : sums) sum = kNothing;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (half && !gated) break;
    const int col = gate + half * epilogue.order.eighth;
    const float bias = BiasAt(epilogue, expert, col);
    const float* from = static_cast<const float*>(p.sums.first.data) + layer * p.sums.layer_stride +
                        p.sums.first.Offset(place.row, col);
#pragma unroll 1
    for (int left = kRows == 1 ? p.parts : 1; left > 0; left -= kPartsInFlight) {
      float parts[kPartsInFlight * kRows];
#pragma unroll
      for (int i = 0; i < kPartsInFlight * kRows; ++i) {
        const int part = i / kRows, row = min(i % kRows, place.rows - 1);
        parts[i] = part < left ? from[part * p.sums.layer_stride + row * p.sums.first.row_stride]
                               : kNothing;
      }
#pragma unroll
      for (int i = 0; i < kPartsInFlight * kRows; ++i) sums[half * kRows + i % kRows] += parts[i];
      from += kPartsInFlight * p.sums.layer_stride;
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) sums[half * kRows + i] += bias;
  }
  float values[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) values[i] = sums[i];
  Gate<kRows>(epilogue, sums, values);
  Finish<DownColumn>(epilogue, layer, place, values);
}

// The grid's x goes along N, its y along M, and its z through the batch.
template <int kRows>
__global__ __launch_bounds__(kThreads) void FinishSums(const __grid_constant__ FinishParams p) {
  const int col = blockIdx.x * kThreads + threadIdx.x;
  TouchParameters(p);
  AwaitPreviousKernel();
  if (col >= p.cols) return;
  const uint32_t slices = p.tiles.count() * p.slices.value();
  for (int layer = blockIdx.z; layer < p.batch; layer += gridDim.z) {
    for (uint32_t i = blockIdx.y; i < slices; i += gridDim.y) {
      const auto [index, slice] = p.slices.Divide(i);
      const RowTile tile = RowsOf(p.tiles, index);
      const int row = tile.row + slice * kRows;
      if (row < tile.end_row)
        FinishSlice<kRows>(p, layer, tile.expert, {row, col, tile.end_row - row, 1});
    }
  }
}

template <int kRows>
static void LaunchFinish(const Operands& op, const MatrixStack& sums, Stream stream) {
  constexpr int kMaxGridSide = 65535;
  const int cols = IsGated(op.activation) ? op.n / 2 : op.n, height = op.row_tiles.height;
  const Divisor slices(CeilDiv(std::min(height, op.max_group_rows), kRows));
  const FinishParams p{op.epilogue, sums,  op.row_tiles, op.batch, sums.layers / op.batch,
                       cols,        slices};
  const Grid grid(
      CeilDiv(cols, kThreads),
      std::min<int64_t>(int64_t{op.max_row_tiles(height)} * slices.value(), kMaxGridSide),
      std::min(op.batch, kMaxGridSide));
  const bool brief = uint64_t{grid.x} * grid.y * grid.z <= 1024;
  Launch<FinishSums<kRows>>({.grid = grid, .threads = kThreads, .bridges = brief}, p, stream);
}

void LaunchFinishSums(const Operands& op, const MatrixStack& sums, Stream stream) {
  NoteKernel("matmul", "finish_sums");
  (sums.layers > op.batch ? LaunchFinish<1> : LaunchFinish<4>)(op, sums, stream);
}

}  // namespace warpkiln::matmul
