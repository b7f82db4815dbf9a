// The kernel for experts with few tokens each, whose time is that of reading the chosen experts.
//
// Weights fill the MMA's rows, and a run of an expert's pairs is its columns. Blocks read the ids
// themselves, so the down product knows its weights before the up one has ended.
//
// A Loop has what depends on the format: kShape, its own Params, the class Inputs that fills a
// stage with all but its weights, Multiply, which takes a warp through the stages of a tile, and
// MayEvict, which tells whether L2 may drop its weights first.
#pragma once

#include "kernels/common/log.h"
#include "kernels/copy/copy.h"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/moe/sm90/stream_sum.cuh"
#include "kernels/moe/sm90/variants.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

template <class Own>
struct StreamArguments {
  struct {
    StreamParams stream;
    Own own;
    SumParams sum;
  } params;
  CUtensorMap map;
};

// One thread.
template <class Block>
__device__ __forceinline__ void LoadWeights(const Block& block, const CUtensorMap& map) {
  constexpr int kDepth = Block::kDepth;
  const StreamParams& p = block.p;
  matmul::Ring ring = block.Stages();
  block.ForEachTile([&](const StreamTile& tile) {
    const auto hint = tile.run.is_whole && p.evicts_weights ? sm90::CacheHint::EVICT_FIRST
                                                            : sm90::CacheHint::EVICT_NORMAL;
#pragma unroll 1
    for (int step = 0; step < p.steps; step += kDepth, ring.Advance()) {
      const int depth = min(kDepth, p.steps - step);
      ring.AwaitEmpty();
      ring.full().arrive_and_expect_tx(depth * Block::kRows * kStepBytes);
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        if (d == depth) break;
        matmul::LoadRows(map, p.product.epilogue.order.is_paired(), false, tile.run.expert,
                         tile.row, (step + d) * kStepBytes,
                         block.shared + Block::Weights(ring.stage(), d), ring.full(), hint);
      }
      if (p.admits_late && step + Block::kStages * kDepth >= p.steps) AdmitNextKernel();
    }
  });
}

// One warp for each stage, so that each has a whole lap of the ring for its loads.
template <class Loop, class Block>
__device__ __forceinline__ void LoadInputs(const Block& block, const typename Loop::Params& own,
                                           int stage) {
  InputRing ring(block.Stages(stage), block.p.waits_late);
  typename Loop::Inputs inputs(block, own, ring);
  int step = stage * Block::kDepth;
  block.ForEachTile([&](const StreamTile& tile) {
#pragma unroll 1
    for (; step < block.p.steps; step += Block::kDepth * Block::kStages) {
      inputs.Fill(tile, step);
      sm90::FenceForAsyncReads();
      ring.full().arrive();
      ring.Advance(Block::kStages);
    }
    step -= RoundUp(block.p.steps, Block::kDepth);
  });
  ring.AwaitInputs();
}

// Each consumer warp. Rows past the weights and columns past the run are never stored.
template <class Loop, class Block>
__device__ __forceinline__ void Consume(const Block& block, const typename Loop::Params& own,
                                        int warp) {
  const StreamParams& p = block.p;
  constexpr int kRowWarps = Block::kRows / sm90::kWarpRows;
  const int part = Block::kParts > 1 ? warp / kRowWarps : 0;
  const int own_row = (warp - part * kRowWarps) * sm90::kWarpRows + sm90::LaneIndex() / 4;
  matmul::Ring ring = block.Stages();
  block.ForEachTile([&](const StreamTile& tile) {
    const int row = tile.row + own_row;
    const bool finishes = part == 0 && row < p.rows;
    const uint2 biases = finishes ? p.product.FetchBiases(tile.run.expert, row) : uint2{};
    float sum[Block::kColumns / 2] = {};
    Loop::Multiply(block, own, tile, own_row, part, ring, sum);
    p.product.Finish(row, sum, biases, finishes ? tile.run.count : 0,
                     [&](int member) { return block.runs.Pair(tile.run.first + member); });
    __syncwarp();
  });
}

template <class Loop>
__global__ void __launch_bounds__(Loop::kShape.threads(), Loop::kShape.blocks_per_sm)
    StreamKernel(const __grid_constant__ StreamArguments<typename Loop::Params> arguments) {
  using Block = StreamBlock<Loop::kShape>;
  constexpr bool kCanSum = Loop::kShape.can_sum();
  extern __shared__ __align__(1024) char shared[];
  const StreamParams& p = arguments.params.stream;
  if (threadIdx.x == 0) sm90::PrefetchTensorMap(arguments.map);
  TouchParameters(arguments.params);
  ExpertRuns<Loop::kShape> runs(p.lists, shared, p.experts, p.product);
  const Block block{p, runs, shared};
  if (threadIdx.x < Block::kStages) {
    block.Stages().Init(threadIdx.x, 1 + 32, 32 * Block::kConsumerWarps);
  }
  sm90::PublishBarriers(false);
  if (!p.waits_late) AwaitPreviousKernelOnly();
  if (!p.waits_late && !p.admits_late) AdmitNextKernel();
  runs.List();

  const SumParams& sum = arguments.params.sum;
  const int warp = sm90::WarpIndex(), loader = warp - Block::kConsumerWarps;
  if (loader < 0) {
    if (kCanSum && p.product.is_up) sum.ClearCounts(32 * Block::kConsumerWarps);
    Consume<Loop>(block, arguments.params.own, warp);
  } else if (loader > 0) {
    LoadInputs<Loop>(block, arguments.params.own, loader - 1);
  } else if (cute::elect_one_sync()) {
    LoadWeights(block, arguments.map);
  }
  if (!kCanSum || p.product.is_up || !sum.items) return;
  __syncwarp();
  if (loader < 0) return StreamSum<Block>::Arrive();
  StreamSum(block, sum).Finish(loader);
}

// A product that is ready to be enqueued.
struct StreamLaunch {
  // `follows_own_kernel` tells that the previous kernel wrote neither the ids nor the weights, and
  // has awaited whatever did.
  template <class Loop>
  void Enqueue(const char* name, const typename Loop::Params& own, bool follows_own_kernel,
               Stream stream) const {
    constexpr StreamShape kShape = Loop::kShape;
    const auto& [args, problem, schedule, device] = layer;
    const TensorView& b = product.is_up ? args.w_up : args.w_down;
    const int rows = b.shape[1], tiles = CeilDiv(rows, kShape.rows);
    const int blocks = kShape.blocks_per_sm * device.sm_count;
    const StreamParams params{
        .lists = StreamLists(problem, kShape),
        .experts = problem.experts,
        .rows = rows,
        .steps = int(CeilDiv(b.shape[2], kStepBytes)),
        .evicts_weights = Loop::MayEvict(MatrixStack::Of(b).first),
        .tiles = Divisor(tiles),
        .waits_late = follows_own_kernel,
        // Down blocks would replace those that have no tile, and their loads would delay the
        // others.
        .admits_late = !follows_own_kernel && problem.pairs() * tiles < blocks,
        .product = product};
    const StreamArguments<typename Loop::Params> arguments{
        {params, own, sum},
        matmul::MapRows(MatrixStack::Of(b), rows, b.shape[2], {kShape.rows, kStepBytes, true},
                        product.epilogue.order)};
    // With room for a further block, some SMs would get more of a product than others.
    const int bytes = std::max(params.lists.end, device.SharedBudget(kShape.blocks_per_sm + 1) + 1);
    NoteKernel("moe", name);
    Launch<StreamKernel<Loop>>({unsigned(blocks), kShape.threads(), bytes, 1, true}, arguments,
                               stream);
  }

  const TensorView& scale() const {
    return product.is_up ? *layer.args.w_up_scale : *layer.args.w_down_scale;
  }

  const Layer& layer;
  StreamedProduct product;
  SumParams sum;
};

// run(launch, its input) takes any further buffers and, if there is a stream, enqueues a product.
template <class Run>
void RunStreaming(const Layer& layer, Arena& arena, std::optional<Stream> stream, Run run) {
  const Problem& problem = layer.problem;
  const TensorView inner =
      layer.TakeRows(arena, problem.pairs(), problem.inner, problem.inner_dtype());
  const TensorView results =
      layer.TakeRows(arena, problem.pairs(), problem.hidden, layer.args.x.dtype);
  const MoeArgs& args = layer.args;
  const bool is_plain =
      HasVectorRuns(args.out) &&
      (!args.acc || (args.acc->dtype == args.out.dtype && HasVectorRuns(*args.acc)));
  SumParams sum{};
  Sorting sorting{.is_known_early = true};
  if (layer.schedule.sums && is_plain) {
    const int items = problem.tokens * CeilDiv(problem.hidden, layer.schedule.rows);
    sum = {items, problem.topk, TakeInts(arena, items), Rows(args.out).matrix(),
           args.acc ? Rows(*args.acc).matrix() : Matrix{}};
  } else {
    sorting.rows = TakeInts(arena, problem.pairs());
    sorting.tokens = TakeInts(arena, 2);
  }
  TensorView x = layer.args.x;
  if (!HasVectorRuns(x)) {
    x = layer.TakeContiguous(arena, x.shape, x.dtype);
    if (stream) LaunchCopy(layer.args.x, x, *stream);
  }
  run(StreamLaunch{layer, {layer, true, x, inner, sorting}, sum}, x);
  run(StreamLaunch{layer, {layer, false, inner, results, sorting}, sum}, inner);
  if (stream && !sum.items) LaunchCombine(layer, sorting, results, *stream);
}

}  // namespace warpkiln::moe
