// The frame of a product on tensor memory: persistent, and with a warp for each job. `Op` says how
// a span is loaded and multiplied, and what the first Op::kWorkers warps do. Without scales, its
// kSpanWords is 0.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/matmul/sm100/epilogue.cuh"
#include "kernels/matmul/sm100/scales.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::sm100 {

template <class Op>
inline constexpr int kFeedersOf = Op::kSpanWords ? kScaleSlots : 0;
template <class Op>
inline constexpr int kThreadsOf = 32 * (Op::kWorkers + kFeedersOf<Op> + 2);

// An Op with kLoadsEarly serves no groups, and has LoadSpan in two parts: a static LoadWeights,
// which needs no tensor memory, and LoadTokens.
template <class Op>
concept LoadsEarly = Op::kLoadsEarly;

// The spans whose weights are loaded while the previous kernel still runs.
__device__ __forceinline__ int EarlySpans(const Block& block) {
  if (!block.params.weights_are_constant) return 0;
  return min(block.params.layout.stages, block.end_span() - block.first_span());
}

// One thread.
template <class Op>
__device__ void LoadEarlyWeights(const typename Op::Params& params, const Block& block) {
  Ring stages = block.stages();
  int left = EarlySpans(block);
  if (left == 0) return;
  block.ForEachTile([&](Tile tile) {
#pragma unroll 1
    for (int span = block.first_span(); left > 0; --left, ++span, stages.Advance()) {
      stages.full().arrive_and_expect_tx(block.params.loaded_bytes);
      Op::LoadWeights(params, block, tile, span, stages);
    }
  });
}

// One thread. A pair waits for its loads on the even block's barriers.
template <class Op>
__device__ void LoadStages(const Op& op, const Block& block) {
  constexpr bool kPaired = Op::kGroup == CtaGroup::kPair;
  Ring stages = block.stages();
  [[maybe_unused]] int early = EarlySpans(block);
  block.ForEachTile([&](Tile tile) {
#pragma unroll 1
    for (int span = block.first_span(); span < block.end_span(); ++span, stages.Advance()) {
      if constexpr (LoadsEarly<Op>) {
        if (early > 0) {
          --early;
          op.LoadTokens(tile, span, stages);
          continue;
        }
      }
      stages.AwaitEmpty();
      if (!kPaired || block.rank() % 2 == 0) {
        stages.full().arrive_and_expect_tx(block.params.loaded_bytes);
      }
      op.LoadSpan(tile, span, stages);
    }
  });
  // Other blocks arrive on these barriers, so this one must not end before they have.
  if constexpr (kPaired) {
#pragma unroll 1
    for (int i = 0; i < block.params.layout.stages; ++i, stages.Advance()) stages.AwaitEmpty();
  }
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
  const int warp = sm90::WarpIndex(), slot = warp - Op::kWorkers;
  if constexpr (LoadsEarly<Op>) {
    if (slot == kFeedersOf<Op> && cute::elect_one_sync()) LoadEarlyWeights<Op>(params, block);
    __syncwarp();
  }
  // Tensor memory is taken after the previous kernel has ended and before the next may start. In
  // any other order, a kernel could hold it while it waits for one that still needs it.
  cudaGridDependencySynchronize();
  const TensorMemory<Op::kGroup> memory(block.tmem_slot(), Columns::Of<kTmemColumns>());
  AwaitPreviousKernel();

  const Op op(params, block, memory.template get<float>());
  if (slot < 0) {
    op.Work(warp);
  } else if (slot < kFeedersOf<Op>) {
    if constexpr (kFeedersOf<Op> > 0) FeedScales(op, block, slot);
  } else if (slot == kFeedersOf<Op>) {
    if (cute::elect_one_sync()) LoadStages(op, block);
  } else if (block.rank() % int(Op::kGroup) == 0) {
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
  const int height = op.row_tiles.height, across = schedule.weight_rows / kWeightRows;
  const int weight_bytes = kWeightRows * shape.weight_bytes;
  return {
      .layout = {shape, height, schedule.splits, schedule.stages},
      .order = {op.row_tiles, CeilDiv(op.n, schedule.weight_rows), 1, kBandRows, op.batch},
      .n = op.n,
      .spans = CeilDiv(op.k, shape.depth),
      .across = across,
      .loaded_bytes = across > 1 ? 2 * (weight_bytes + height * shape.token_bytes)
                                 : weight_bytes + LoadedTokens(op) * shape.token_bytes,
      // If no later tile wants the weights, L2 is better left to the tokens.
      .weights_hint = op.max_group_rows <= height ? sm90::CacheHint::EVICT_FIRST
                                                  : sm90::CacheHint::EVICT_NORMAL,
      .weights_are_constant = op.b_is_constant,
      .is_batch = op.batch > 1,
      .global_scale = op.b_global_scale,
      .epilogue = op.epilogue,
  };
}

template <class Op>
void LaunchTmemKernel(const typename Op::Params& params, int blocks, Stream stream) {
  const TileParams& tiles = params.tiles;
  Launch<TmemKernel<Op>>(
      {unsigned(blocks), kThreadsOf<Op>, tiles.layout.shared_bytes(), tiles.cluster()}, params,
      stream);
}

}  // namespace warpkiln::sm100
