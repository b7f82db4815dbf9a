// The kernel of every matrix product on AMD's GPUs. A block walks along K through a ring of stages
// in LDS, with one barrier a step: while it multiplies one stage, it fetches into the stage that
// it multiplied last.
//
// An op supplies the arithmetic, as a Product:
//   kFormatA, kFormatB, kDepth   the panels' formats, and the values along K of one step;
//   kBRunsAlongN                 b is (K, N) and not (N, K);
//   FetchScales(scales, row, k, depth)   the word that goes with a row of a or b for a step;
//   Multiply(stage, sum)         adds one step's product.
#pragma once

#include <algorithm>

#include "kernels/common/matrix.h"
#include "kernels/device/convert.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/matmul/amd/chip.cuh"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/rows_of.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::amd {

template <class Product>
struct Stage {
  static constexpr int kDepth = Product::kDepth;

  __device__ const uint32_t* a_scales() const { return scales; }
  __device__ const uint32_t* b_scales() const { return scales + kTileRows; }

  Panel<Product::kFormatA, kTileRows, kDepth> a;
  Panel<Product::kFormatB, Product::kBRunsAlongN ? kDepth : kTileCols,
        Product::kBRunsAlongN ? kTileCols : kDepth>
      b;
  uint32_t scales[kTileThreads];  // Each thread brings one word. The last are not used.
};

// Once the ring is drained, the sums take its place, to leave in whole rows.
using SumTile = float[kTileRows][kTileCols + 1];

struct TilePlace {
  int layer;
  RowTile rows;
  int col;
};

// Fills stages for one tile.
template <class Product>
class Loader {
  using Stage = amd::Stage<Product>;
  static constexpr int kDepth = Product::kDepth;

 public:
  __device__ Loader(const Operands& op, const TilePlace& tile)
      : op_(op), tile_(tile), plane_steps_(CeilDiv(op.k, kDepth)) {}

  __device__ int steps() const { return op_.planes() * plane_steps_; }

  __device__ void Start(int step, Stage& stage) {
    const int plane = step >= plane_steps_;
    step -= plane * plane_steps_;
    const int k = step * kDepth, depth = min(op_.k - k, kDepth);
    const auto [expert, row, end_row] = tile_.rows;
    const int cols = min(op_.n - tile_.col, kTileCols);
    const Matrix b = op_.b[tile_.layer + expert];
    a_.Start(Cut<Product::kFormatA>(op_.a[tile_.layer + plane], row, end_row - row, k, depth),
             stage.a);
    b_.Start(Product::kBRunsAlongN ? Cut<Product::kFormatB>(b, k, depth, tile_.col, cols)
                                   : Cut<Product::kFormatB>(b, tile_.col, cols, k, depth),
             stage.b);

    // Rows past the end take the last row's scales. Their sums are never stored.
    const int thread = threadIdx.x;
    const int b_row = (tile_.col + min(thread - kTileRows, cols - 1)) >> op_.b_scale_shift();
    scales_ = thread < kTileRows
                  ? Product::FetchScales(op_.a_scale, min(row + thread, end_row - 1), k, depth)
                  : Product::FetchScales(op_.b_scale[expert], b_row, k, depth);
  }

  __device__ void Finish(Stage& stage) {
    a_.Finish(stage.a);
    b_.Finish(stage.b);
    stage.scales[threadIdx.x] = scales_;
  }

 private:
  template <Format kFormat>
  static __device__ Window Cut(const Matrix& matrix, int row, int rows, int64_t col, int cols) {
    constexpr int kBits = BitsOf(kFormat);
    const int64_t row_stride = matrix.row_stride * CeilDiv(kBits, 8);
    return {static_cast<const char*>(matrix.data) + row * row_stride + col * kBits / 8, row_stride,
            rows, cols * kBits / 8};
  }

  // Beside 16-bit activations, weights are decoded before they are multiplied.
  static constexpr bool kMultiplied = IsMx(Product::kFormatA);

  const Operands& op_;
  const TilePlace tile_;
  const int plane_steps_;
  chip::Mover<decltype(Stage::a), kMultiplied> a_;
  chip::Mover<decltype(Stage::b), kMultiplied> b_;
  uint32_t scales_;
};

template <class Product>
__device__ __forceinline__ Sum SumAlongK(const Operands& op, const TilePlace& tile) {
  constexpr int kStages = StagesOf(chip::kGfx), kAhead = kStages - 1, kPanels = 2;
  Stage<Product>* const ring = DynamicShared<Stage<Product>>();
  Loader<Product> loader(op, tile);
  const int steps = loader.steps();
  Sum sum;
  // The first kAhead turns only fill the ring.
#pragma unroll 1
  for (int next = 0; next < steps + kAhead; ++next) {
    const int step = next - kAhead;
    if (step >= 0) {
      next <= steps ? chip::WaitForPanels<(kAhead - 1) * kPanels>() : chip::WaitForPanels<0>();
      __syncthreads();
    }
    if (next < steps) loader.Start(next, ring[next % kStages]);
    if (step >= 0) Product::Multiply(ring[step % kStages], sum);
    if (next < steps) loader.Finish(ring[next % kStages]);
  }
  return sum;
}

__device__ __forceinline__ void StoreSums(const Operands& op, const TilePlace& tile,
                                          const Sum& sum) {
  SumTile& sums = *DynamicShared<SumTile>();
  __syncthreads();
  sum.ForEach([&](Position at, float value) { sums[at.row][at.col] = value; });
  __syncthreads();

  const int col = tile.col + threadIdx.x % kTileCols;
  if (col < op.n) {
    const float bias = BiasAt(op.epilogue, tile.rows.expert, col);
#pragma unroll 1
    for (int row = tile.rows.row + threadIdx.x / kTileCols; row < tile.rows.end_row;
         row += kTileThreads / kTileCols) {
      float value[] = {sums[row - tile.rows.row][col - tile.col] + bias};
      matmul::Finish<matmul::DownColumn>(op.epilogue, tile.layer, {row, col, 1, 1}, value);
    }
  }
  __syncthreads();
}

template <class Product>
__global__ __launch_bounds__(kTileThreads) void TiledProduct(const Operands op) {
  const int64_t tiles_m = op.row_tiles.count(), tiles_n = CeilDiv(op.n, kTileCols);
  for (int64_t i = blockIdx.x; i < op.batch * tiles_m * tiles_n; i += gridDim.x) {
    const int64_t strip = i / tiles_n;
    const TilePlace tile{int(strip / tiles_m), RowsOf(op.row_tiles, strip % tiles_m),
                         int(i % tiles_n) * kTileCols};
    StoreSums(op, tile, SumAlongK<Product>(op, tile));
  }
}

template <class Product>
void LaunchProduct(const Operands& op, const Schedule& schedule, Stream stream) {
  constexpr int64_t kMaxBlocks = 1 << 20;
  const int64_t tiles = int64_t{op.batch} * op.max_row_tiles(kTileRows) * CeilDiv(op.n, kTileCols);
  const int lds_bytes = std::max(schedule.stages * sizeof(Stage<Product>), sizeof(SumTile));
  Launch<TiledProduct<Product>>({unsigned(std::min(tiles, kMaxBlocks)), kTileThreads, lds_bytes},
                                op, stream);
}

}  // namespace warpkiln::amd
