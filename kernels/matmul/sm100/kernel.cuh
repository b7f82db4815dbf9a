// The frame of a product on tensor memory: persistent, and with a warp for each job. `Op` says how
// a span is loaded and multiplied, and what the first Op::kWorkers warps do.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/matmul/sm100/epilogue.cuh"
#include "kernels/matmul/sm100/scales.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::sm100 {

template <class Op>
inline constexpr int kThreadsOf = 32 * (Op::kWorkers + kScaleSlots + 2);

// One thread.
template <class Op>
__device__ void LoadStages(const Op& op, const Block& block) {
  Ring stages = block.stages();
  block.ForEachTile([&](Tile tile) {
#pragma unroll 1
    for (int span = block.first_span(); span < block.end_span(); ++span, stages.Advance()) {
      stages.AwaitEmpty();
      stages.full().arrive_and_expect_tx(block.params.loaded_bytes);
      op.LoadSpan(tile, span, stages);
    }
  });
}

template <class Op>
__global__ void __launch_bounds__(kThreadsOf<Op>, 1)
    TmemKernel(const __grid_constant__ typename Op::Params params) {
  const Block block(params.tiles, ptx::DynamicShared());
  if (threadIdx.x == 32) {
    sm90::PrefetchTensorMap(params.tiles.weights_map);
    sm90::PrefetchTensorMap(params.tiles.tokens_map);
  }
  block.InitBarriers(Op::kArrivals);
  // Tensor memory is taken after the previous kernel has ended and before the next may start. In
  // any other order, a kernel could hold it while it waits for one that still needs it.
  cudaGridDependencySynchronize();
  const TensorMemory<> memory(block.tmem_slot(), Columns::Of<kTmemColumns>());
  AwaitPreviousKernel();

  const Op op(params, block, memory.get<float>());
  const int warp = sm90::WarpIndex(), slot = warp - Op::kWorkers;
  if (slot < 0) {
    op.Work(warp);
  } else if (slot < kScaleSlots) {
    FeedScales(op, block, slot);
  } else if (slot == kScaleSlots) {
    if (cute::elect_one_sync()) LoadStages(op, block);
  } else {
    if (cute::elect_one_sync()) op.Multiply();
  }
}

// What a launch is made from, in either op's terms.
struct Product {
  SpanShape shape;
  int n, k, max_group_rows;
  RowTiles row_tiles;
  Matrix bias, acc, out;
};

// The tokens that TMA loads for each tile: fewer than it has if M is small, as TMA pads slowly.
inline int LoadedTokens(const Product& product) {
  return std::min(product.row_tiles.height, product.max_group_rows);
}

// Everything but the tensor maps.
template <class Schedule>
TileParams MakeTileParams(const Product& product, const Schedule& schedule) {
  constexpr int kBandRows = 2048;
  const auto& [shape, n, k, max_group_rows, row_tiles, bias, acc, out] = product;
  return {
      .layout = {shape, row_tiles.height, schedule.splits, schedule.stages},
      .order = {row_tiles, CeilDiv(n, kWeightRows), 1, kBandRows},
      .n = n,
      .spans = CeilDiv(k, shape.depth),
      .loaded_bytes = kWeightRows * shape.weight_bytes + LoadedTokens(product) * shape.token_bytes,
      // If no later tile wants the weights, L2 is better left to the tokens.
      .weights_hint = max_group_rows <= row_tiles.height ? sm90::CacheHint::EVICT_FIRST
                                                         : sm90::CacheHint::EVICT_NORMAL,
      .bias = bias,
      .acc = acc,
      .out = out,
  };
}

template <class Op>
void LaunchTmemKernel(const typename Op::Params& params, int blocks, Stream stream) {
  const Layout& layout = params.tiles.layout;
  Launch<TmemKernel<Op>>({unsigned(blocks), kThreadsOf<Op>, layout.shared_bytes(), layout.splits},
                         params, stream);
}

}  // namespace warpkiln::sm100
