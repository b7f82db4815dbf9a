// The GEMM for large M: persistent and warp-specialised. The ring runs on across output tiles, each
// of two warpgroups multiplies 64 rows, and two blocks may share their loads of b.
#include "cutlass/arch/reg_reconfig.h"
#include "kernels/common/divisor.h"
#include "kernels/device/grid.cuh"
#include "kernels/gemm/sm90/tile_output.cuh"
#include "kernels/gemm/sm90/variants.h"
#include "kernels/matmul/sm90/tile_order.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::gemm::hopper {

struct TileParams {
  Feed feeds[2];  // Of a and of b.
  CUtensorMap out_map;
  Operands op;
  TileLayout layout;
  TileOrder order;  // Its rows are the row tiles of all layers.
  Divisor layer_tiles;
  WeightPrefetch prefetch;
  bool admits_early;  // The next kernel, before this one has ended.
  bool stores_by_tma;

  // Calls body(corner) for each of this block's tiles.
  template <int kCols, class Body>
  __device__ __forceinline__ void ForEachTile(Body body) const {
    order.ForEachTile([&](RowTile tile, int tile_n) {
      const auto [layer, tile_m] = layer_tiles.Divide(tile.row);
      body(Corner{int(layer), int(tile_m) * TileLayout::kRows, tile_n * kCols});
    });
  }
};

template <int kCols>
__device__ __forceinline__ void Produce(const TileParams& p, Ring ring, int operand) {
  const Feed& feed = p.feeds[operand];
  AwaitPreviousKernelOnly();
  if (p.admits_early) AdmitNextKernel();
  p.ForEachTile<kCols>([&](Corner corner) {
    feed.Load(ring, corner.layer, operand ? corner.col : corner.row, 0, CeilDiv(p.op.k, kStep));
  });
  // The peer's consumers arrive on this block's barriers, which must outlive that.
  for (int i = 0; feed.is_shared && i < p.layout.stages; ++i, ring.Advance()) ring.AwaitEmpty();
}

template <int kCols>
__device__ __forceinline__ void Consume(const TileParams& p, Ring ring, char* shared, int warp) {
  const sm90::TileDescriptor stage(ring.first_stage());
  const sm90::TileDescriptor a = stage + warp / 4 * sm90::kWarpgroupRows * kRowBytes;
  const sm90::TileDescriptor b = stage + TileLayout::kRows * kRowBytes;
  TileOutput<kCols> output(p.op, p.stores_by_tma ? &p.out_map : nullptr,
                           shared + warp * TileLayout::kWarpBufferBytes);
  if (p.stores_by_tma && threadIdx.x == 0) sm90::PrefetchTensorMap(p.out_map);
  p.prefetch.Start(0, warp, TileLayout::kConsumerWarps);
  AwaitPreviousKernelOnly();
  p.ForEachTile<kCols>([&](Corner corner) {
    float sum[kCols / 2];
    Multiply<false>(p.op, ring, a, b, CeilDiv(p.op.k, kStep), sum, [&] { output.SendOne(); });
    output.Take(sum, {corner.layer, corner.row + warp * sm90::kWarpRows, corner.col});
  });
  output.Finish();
}

template <int kCols>
__global__ void __launch_bounds__(TileLayout::kThreads, 1)
    TileKernel(const __grid_constant__ TileParams p) {
  extern __shared__ __align__(1024) char shared[];
  if (threadIdx.x == 32) {
    for (const Feed& feed : p.feeds) feed.maps.Prefetch();
  }
  const Ring ring(shared + TileLayout::kRingOffset, shared + p.layout.barrier_offset(),
                  p.layout.stages, p.layout.stage_bytes, p.order.pair);
  ring.InitBarriers(TileLayout::kConsumerWarps);
  sm90::PublishBarriers(p.order.pair > 1);
  const int warp = sm90::WarpIndex(), producer = warp - TileLayout::kConsumerWarps;
  if (producer >= 0) {
    cutlass::arch::warpgroup_reg_dealloc<40>();
    if (producer < 2 && cute::elect_one_sync()) Produce<kCols>(p, ring, producer);
  } else {
    cutlass::arch::warpgroup_reg_alloc<232>();
    Consume<kCols>(p, ring, shared, warp);
  }
}

static TileParams MakeParams(const Operands& op, const Schedule& schedule) {
  constexpr int kRows = TileLayout::kRows, kBandTiles = 16;
  const int cols = schedule.tile_cols, pair = schedule.pair_m;
  const int layer_tiles = RoundUp(CeilDiv(op.m, kRows), pair);
  const bool stores_by_tma = LeavesByTma(op);
  return {
      .feeds = {{op.a, false, op.m, op.k, std::min(op.m, kRows), 1, 0, false},
                {op.b, op.b_is_kn, op.n, op.k, cols, pair, kRows * kRowBytes, op.m <= 4 * kRows}},
      .out_map = stores_by_tma
                     ? MakeTensorMap(op.out, op.m, op.n, {sm90::kWarpRows, kBoxCols, true})
                     : CUtensorMap{},
      .op = op,
      .layout = {op.b_is_kn, schedule},
      .order = {{op.batch * layer_tiles, 1}, CeilDiv(op.n, cols), pair, kBandTiles},
      .layer_tiles = Divisor(layer_tiles),
      .prefetch = PrefetchOf(op, CeilDiv(schedule.blocks, std::min(layer_tiles, kBandTiles)) * cols,
                             1, schedule.blocks),
      // Narrow tiles are bound by L2, which serves neighbouring SMs at once. Blocks are placed in
      // order only on an idle GPU, and over a long K that is worth more than an early start.
      .admits_early = cols > kBoxCols || op.m <= 2 * kRows || op.k < 4096,
      .stores_by_tma = stores_by_tma,
  };
}

template <int kCols>
Variant TileVariant() {
  return {
      .name = Concat("sm90_tile_", TileLayout::kRows, "x", kCols),
      .refusal = TileRefusal,
      .schedules = [](const Problem& problem,
                      const DeviceFacts& device) { return TileSchedules(kCols, problem, device); },
      .launch =
          [](const Operands& op, const Schedule& schedule, Stream stream) {
            const TileParams params = MakeParams(op, schedule);
            Launch<TileKernel<kCols>>({unsigned(schedule.blocks), TileLayout::kThreads,
                                       params.layout.shared_bytes(), schedule.pair_m},
                                      params, stream);
          },
  };
}

void AddTileVariants(std::vector<Variant>& table) {
  table.push_back(TileVariant<256>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(TileVariant<240>());
  table.push_back(TileVariant<192>());
  table.push_back(TileVariant<176>());
  table.push_back(TileVariant<144>());
  table.push_back(TileVariant<128>());
  table.push_back(TileVariant<96>());
  table.push_back(TileVariant<64>());
#endif
}

}  // namespace warpkiln::gemm::hopper
