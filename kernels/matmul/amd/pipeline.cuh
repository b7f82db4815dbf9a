// The kernel of every matrix product on AMD's GPUs. A block walks along K through a ring of stages
// in LDS, with one barrier a step: while it multiplies one stage, it fetches into the stage that
// it multiplied last. With split-K, the grid's y counts the parts of K. Each part's sums go to a
// layer of their own, and FinishSums adds the layers in order.
//
// An op supplies the arithmetic, as a Product:
//   kFormatA, kFormatB, kDepth   the panels' formats, and the values along K of one step;
//   kBRunsAlongN                 b is (K, N) and not (N, K);
//   FetchScales(scales, row, k, depth)   the word that goes with a row of a or b for a step;
//   Multiply(stage, sum)         adds one step's product, to an Accumulator of either tile.
#pragma once

#include <algorithm>

#include "kernels/common/matrix.h"
#include "kernels/device/convert.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/matmul/amd/chip.cuh"
#include "kernels/matmul/amd/planner.h"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/rows_of.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::amd {

template <class Product, int kRows>
struct Stage {
  static constexpr int kDepth = Product::kDepth;

  __device__ const uint32_t* a_scales() const { return scales; }
  __device__ const uint32_t* b_scales() const { return scales + kRows; }

  Panel<Product::kFormatA, kRows, kDepth> a;
  Panel<Product::kFormatB, Product::kBRunsAlongN ? kDepth : kTileCols,
        Product::kBRunsAlongN ? kTileCols : kDepth>
      b;
  uint32_t scales[kTileThreads];  // Each thread brings one word. The last are not used.
};

// Once the ring is drained, the sums take its place, to leave in whole rows.
template <int kRows>
using SumTile = float[kRows][kTileCols + 1];

struct TilePlace {
  int layer;
  RowTile rows;
  int col;
  int part;  // Of K. A batch has only one.
};

// Fills stages for one tile, with this block's part of K.
template <class Product, int kRows>
class Loader {
  using Stage = amd::Stage<Product, kRows>;
  static constexpr int kDepth = Product::kDepth;

 public:
  __device__ Loader(const Operands& op, const TilePlace& tile)
      : op_(op), tile_(tile), plane_steps_(CeilDiv(op.k, kDepth)) {
    // The first parts take the steps that are left over, one each.
    const int all = op.planes() * plane_steps_;
    const int parts = kRows == kSmallTileRows ? gridDim.y : 1, longer = all % parts;
    first_step_ = tile.part * (all / parts) + min(tile.part, longer);
    steps_ = all / parts + (tile.part < longer);
  }

  __device__ int steps() const { return steps_; }

  __device__ void Start(int step, Stage& stage) {
    step += first_step_;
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
    const int b_row = (tile_.col + min(thread - kRows, cols - 1)) >> op_.b_scale_shift();
    scales_ = thread < kRows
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
  int first_step_, steps_;
  chip::Mover<decltype(Stage::a), kMultiplied> a_;
  chip::Mover<decltype(Stage::b), kMultiplied> b_;
  uint32_t scales_;
};

template <class Product, int kRows>
__device__ __forceinline__ auto SumAlongK(const Operands& op, const TilePlace& tile) {
  constexpr int kStages = StagesOf(chip::kGfx), kAhead = kStages - 1, kPanels = 2;
  Stage<Product, kRows>* const ring = DynamicShared<Stage<Product, kRows>>();
  Loader<Product, kRows> loader(op, tile);
  const int steps = loader.steps();
  Accumulator<chip::Tiles<kRows>> sum;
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

template <int kRows>
__device__ __forceinline__ void StoreSums(const Operands& op, const TilePlace& tile,
                                          const auto& sum) {
  SumTile<kRows>& sums = *DynamicShared<SumTile<kRows>>();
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
      matmul::Finish<matmul::DownColumn>(op.epilogue, tile.layer + tile.part, {row, col, 1, 1},
                                         value);
    }
  }
  __syncthreads();
}

template <class Product, int kRows>
__global__ __launch_bounds__(kTileThreads) void TiledProduct(const Operands op) {
  static_assert(chip::Tiles<kRows>::kThreads == kTileThreads);
  const int64_t tiles_m = op.row_tiles.count(), tiles_n = CeilDiv(op.n, kTileCols);
  for (int64_t i = blockIdx.x; i < op.batch * tiles_m * tiles_n; i += gridDim.x) {
    const int64_t strip = i / tiles_n;
    const TilePlace tile{int(strip / tiles_m), RowsOf(op.row_tiles, strip % tiles_m),
                         int(i % tiles_n) * kTileCols,
                         kRows == kSmallTileRows ? int(blockIdx.y) : 0};
    StoreSums<kRows>(op, tile, SumAlongK<Product, kRows>(op, tile));
  }
}

template <class Product, int kRows>
void LaunchProduct(const Operands& op, const Schedule& schedule, Stream stream) {
  constexpr int64_t kMaxBlocks = 1 << 20;
  const Grid grid(std::min(TilesOf(op, kRows), kMaxBlocks), schedule.parts);
  const int lds_bytes =
      std::max(schedule.stages * sizeof(Stage<Product, kRows>), sizeof(SumTile<kRows>));
  Launch<TiledProduct<Product, kRows>>({grid, kTileThreads, lds_bytes}, op, stream);
}

}  // namespace warpkiln::amd
