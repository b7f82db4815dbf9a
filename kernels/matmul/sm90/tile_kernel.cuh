// The product for large M and for groups: persistent and warp-specialised.
//
// Two warps load the tiles of a and b by TMA, into a ring of stages that runs on across output
// tiles. Each consumer warpgroup multiplies 64 rows. A cluster either shares its loads of b between
// two tiles, or splits one tile's K.
#pragma once

#include <concepts>

#include "cutlass/arch/reg_reconfig.h"
#include "kernels/matmul/sm90/feed.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/tile_order.cuh"
#include "kernels/matmul/sm90/tile_store.cuh"
#include "kernels/matmul/sm90/weight_prefetch.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul {

// In the order of first use: a launch's parameters start out uncached.
struct TileParams {
  TileOrder order;
  int stages, stage_bytes;
  SplitParts k_parts;
  Feed feeds[2];  // Of a and of b.
  WeightPrefetch prefetch;

  // Calls body(tile) for this block's tiles. It must await the previous kernel before it touches
  // global memory: the later, the more of its start-up the previous kernel hides.
  template <int kCols, class Body>
  __device__ __forceinline__ void ForEachTile(Body body) const {
    if (order.rows.list) AwaitPreviousKernelOnly();
    order.ForEachTile([&](RowTile tile, int index) {
      body(OutputTile{tile.expert, tile.row, tile.end_row, index * kCols});
    });
  }
};

// What multiplies the stages of one format. Each consumer warp has an object of it. It also has
// `float sum[cols / 2]` filled by Run(tile, stages, sum, meanwhile), which calls meanwhile() once a
// stage while a product runs.
template <class M>
concept Mainloop = requires(M loop, const TileParams& p, const M::Params& own, const M::Maps& maps,
                            Ring ring, char* shared, int warp, OutputTile tile) {
  { M::Shape() } -> std::same_as<TileShape>;
  M::kDepth;                              // The values of K in a stage.
  M::kTakesKn;                            // Whether b may run along N.
  M::kProducerRegisters;                  // The consumers get the rest.
  M::InitBarriers(shared, warp);          // One thread of each consumer warp.
  M::Assist(p, own, maps, shared, warp);  // The two producer warps that load no operand.
  M(p, own, ring, shared, warp);
  { loop.Await(tile) } -> std::same_as<OutputTile>;  // After it, global memory may be touched.
};

// What a main loop has if it needs nothing but the stages.
struct Unassisted {
  struct Maps {
    Maps(const Operands&, const auto&) {}
    __device__ void Prefetch() const {}
  };

  static __device__ void InitBarriers(char*, int) {}
  static __device__ void Assist(const TileParams&, const auto&, const Maps&, char*, int) {}

  static __device__ OutputTile Await(OutputTile tile) {
    AwaitPreviousKernelOnly();
    return tile;
  }
};

// A main loop may bring the rows of a itself, in place of TMA, and then has a Store of its own too.
// Each lane of one warp calls Gather for each tile, and arrives once on each stage.
template <class M>
concept Gathering = requires(const M::Params& own, Ring ring, char* stages, OutputTile tile) {
  M::Gather(own, ring, stages, tile);
  typename M::Store;
};

template <class M>
struct TileArguments {
  TileParams params;
  M::Params own;
  StoreParams store;
  RowMaps maps[2];
  CUtensorMap out_map;
  M::Maps own_maps;
};

template <class M>
class TileBlock {
 public:
  __device__ TileBlock(const TileArguments<M>& arguments, char* shared)
      : arguments_(arguments), p_(arguments.params), shared_(shared) {}

  // Each consumer warp. Lanes would take turns, so warps share the work.
  __device__ void InitBarriers(int warp) const {
    if (!cute::elect_one_sync()) return;
    const Ring ring(shared_ + kBarriersOffset, 0);
#pragma unroll
    for (int first = 0; first < kMaxTileStages; first += kWarps) {
      ring.Init(first + warp, Gathering<M> ? 33 : 2, kWarps * StageRelease::kArrivalsPerWarp);
    }
    if (warp == kWarps - 1) ring[kMaxTileStages].full.init(1);
    M::InitBarriers(shared_, warp);
  }

  // One thread for each operand.
  __device__ void Load(int operand) const {
    Ring ring(shared_ + kBarriersOffset, p_.stages);
    ring.Pin();
    const int k = p_.k_parts.first() * M::kDepth, end_k = k + p_.k_parts.count() * M::kDepth;
    p_.template ForEachTile<kCols>([&](OutputTile tile) {
      p_.feeds[operand].template Load<M::kDepth, M::kTakesKn, M::Shape().gated>(
          arguments_.maps[operand], ring, shared_ + kStagesOffset, stage_bytes(), tile.layer,
          operand ? tile.col : tile.row, k, end_k);
    });
    // Consumers arrive through the cluster's network, so this block must outlive their last
    // arrival.
    for (int i = 0; i < p_.stages; ++i, ring.Advance()) ring.AwaitEmpty();
  }

  // One warp.
  __device__ void Gather() const {
    Ring ring(shared_ + kBarriersOffset, p_.stages);
    p_.template ForEachTile<kCols>([&](OutputTile tile) {
      AdmitNextKernel();
      if constexpr (Gathering<M>) M::Gather(arguments_.own, ring, shared_ + kStagesOffset, tile);
    });
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  // Each consumer warp. If K is split, a block has at most one tile.
  __device__ void Consume(int warp) const {
    M loop(p_, arguments_.own, Ring(shared_ + kBarriersOffset, p_.stages), shared_, warp);
    auto store = MakeStore(warp);
    if (threadIdx.x == 0) Splits().Expect(kWarps);
    const int stages = p_.k_parts.count();
    p_.template ForEachTile<kCols>([&](OutputTile listed) {
      OutputTile tile = loop.Await(listed);
      store.PrefetchBias(tile);
      float sum[kCols / 2];
      loop.Run(tile, stages, sum, [&] { store.SendMore(); });
      tile.row += warp * sm90::kWarpRows;
      if (Splits().Reduce(warp, sum)) store.Take(sum, tile);
    });
    AdmitNextKernel();
    store.Drain();
  }

 private:
  static constexpr int kCols = M::Shape().cols, kWarps = M::Shape().consumer_warps();
  static constexpr int kBarriersOffset = M::Shape().barriers_offset();
  static constexpr int kStagesOffset = M::Shape().stages_offset();

  __device__ auto MakeStore(int warp) const {
    if constexpr (Gathering<M>) {
      return typename M::Store(arguments_.own, arguments_.store, shared_, warp);
    } else {
      return TileStore<M::Shape()>(arguments_.store, arguments_.out_map, shared_, warp);
    }
  }
  __device__ int stage_bytes() const {
    constexpr int kBytes = M::Shape().stage_bytes(false);
    return M::kTakesKn ? p_.stage_bytes : kBytes;
  }
  __device__ SplitSum<kCols / 2> Splits() const {
    constexpr bool kCanSplit = M::Shape().can_split();
    return {kCanSplit ? p_.k_parts.splits : 1, kCanSplit ? p_.k_parts.rank() : 0,
            shared_ + kStagesOffset + p_.stages * stage_bytes(),
            Ring(shared_ + kBarriersOffset, 0)[kMaxTileStages].full};
  }

  const TileArguments<M>& arguments_;
  const TileParams& p_;
  char* shared_;
};

template <class M, int kThreads, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    TileKernel(const __grid_constant__ TileArguments<M> arguments) {
  constexpr int kWarps = M::Shape().consumer_warps(),
                kAtLaunch = 65536 / kBlocks / kThreads / 8 * 8;
  constexpr int kConsumerRegisters =
      (kAtLaunch * kThreads - M::kProducerRegisters * 128) / (32 * kWarps) / 8 * 8;
  extern __shared__ __align__(1024) char shared[];
  const TileParams& p = arguments.params;
  const TileBlock<M> block(arguments, shared);
  const int warp = sm90::WarpIndex(), producer = warp - kWarps;
  // Both come from DRAM, so the maps are asked for before any parameter is awaited.
  if (producer >= 0 && cute::elect_one_sync()) {
    if (producer < 2) arguments.maps[producer].Prefetch();
    if (producer == 2) arguments.own_maps.Prefetch();
    if (producer == 3) sm90::PrefetchTensorMap(arguments.out_map);
  }
  {
    const ParameterFetch fetch(arguments);
    if (producer < 0) block.InitBarriers(warp);
    sm90::PublishBarriers(false);
  }
  if (p.order.pair * p.k_parts.splits > 1) sm90::PublishBarriersToCluster();
  if (producer >= 0) {
    cutlass::arch::warpgroup_reg_dealloc<M::kProducerRegisters>();
    if (producer >= 2) {
      M::Assist(p, arguments.own, arguments.own_maps, shared, producer - 2);
    } else if (Gathering<M> && producer == 0) {
      block.Gather();
    } else if (cute::elect_one_sync()) {
      block.Load(producer);
    }
  } else {
    p.prefetch.Start(p.k_parts.first() * kRowBytes, warp, kWarps);
    cutlass::arch::warpgroup_reg_alloc<kConsumerRegisters>();
    block.Consume(warp);
  }
}

inline TileParams MakeTileParams(TileShape shape, const Operands& op, const Schedule& schedule) {
  const int pair = schedule.pair_m, splits = schedule.splits;
  const int column_tiles = CeilDiv(op.n, shape.cols);
  const bool streams = StreamsWeights(op);
  int band_rows = 2048;
  // Small groups share nothing, so each reads its weights in one run.
  if (op.experts && streams) band_rows = shape.rows;
  // One wave reads the same from DRAM in any order. L2 has least to send if the 16 or so blocks in
  // a group of SMs form a square.
  if (schedule.admits_late &&
      int64_t{CeilDiv(op.m, shape.rows)} * column_tiles <= schedule.blocks) {
    band_rows = 4 * shape.rows;
  }
  const TileOrder order(op.row_tiles, column_tiles, pair, band_rows, op.batch);
  const int first_cols = CeilDiv(schedule.blocks / splits, order.band.value() * pair) * shape.cols;
  return {
      .order = order,
      .stages = schedule.stages,
      .stage_bytes = shape.stage_bytes(op.b_is_kn),
      .k_parts = {CeilDiv(op.k, kRowBytes / SizeOf(op.b_format.codes)), schedule},
      .feeds = {Feed::OfA(op, shape.rows, !schedule.admits_late),
                Feed::OfB(op, shape.rows, shape.cols, pair, streams)},
      .prefetch = {op, first_cols, schedule, schedule.blocks},
  };
}

template <Mainloop M>
void LaunchTileWith(const typename M::Params& own, const Operands& op, const Schedule& schedule,
                    Stream stream) {
  constexpr TileShape kShape = M::Shape();
  const TileParams p = MakeTileParams(kShape, op, schedule);
  const StoreParams store(op, kShape);
  const TileArguments<M> arguments{
      .params = p,
      .own = own,
      .store = store,
      .maps = {p.feeds[0].Maps(op.a, op.m, op), p.feeds[1].Maps(op.b, op.n, op)},
      .out_map = store.by_tma ? MakeTensorMap(op.epilogue.out, op.m, store.cols,
                                              {sm90::kWarpRows, kShape.box_cols(), true})
                              : CUtensorMap{},
      .own_maps = {op, own},
  };
  Launch<TileKernel<M, kShape.threads(), kShape.blocks_per_sm()>>(
      {unsigned(schedule.blocks), kShape.threads(), kShape.shared_bytes(op.b_is_kn, schedule),
       schedule.pair_m * schedule.splits},
      arguments, stream);
}

template <Mainloop M>
void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  LaunchTileWith<M>({op, schedule}, op, schedule, stream);
}

}  // namespace warpkiln::matmul
