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

// The tokens that TMA loads for each tile: fewer than it has if M is small, as TMA pads slowly.
inline int LoadedTokens(const Operands& op) {
  return std::min(op.row_tiles.height, op.max_group_rows);
}

// Everything but the tensor maps.
inline TileParams MakeTileParams(SpanShape shape, const Operands& op, const Schedule& schedule) {
  constexpr int kBandRows = 2048;
  const int height = op.row_tiles.height;
  return {
      .layout = {shape, height, schedule.splits, schedule.stages},
      .order = {op.row_tiles, CeilDiv(op.n, kWeightRows), 1, kBandRows},
      .n = op.n,
      .spans = CeilDiv(op.k, shape.depth),
      .loaded_bytes = kWeightRows * shape.weight_bytes + LoadedTokens(op) * shape.token_bytes,
      // If no later tile wants the weights, L2 is better left to the tokens.
      .weights_hint = op.max_group_rows <= height ? sm90::CacheHint::EVICT_FIRST
                                                  : sm90::CacheHint::EVICT_NORMAL,
      .epilogue = op.epilogue,
  };
}

template <class Op>
void LaunchTmemKernel(const typename Op::Params& params, int blocks, Stream stream) {
  const Layout& layout = params.tiles.layout;
  Launch<TmemKernel<Op>>({unsigned(blocks), kThreadsOf<Op>, layout.shared_bytes(), layout.splits},
                         params, stream);
}

}  // namespace warpkiln::sm100
