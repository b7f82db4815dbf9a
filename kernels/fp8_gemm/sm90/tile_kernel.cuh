// The FP8 GEMM for large M and for groups: persistent and warp-specialised.
//
// Two warps load the tiles of a and b by TMA, into a ring of stages that runs on across output
// tiles, and two more bring the scales. Each consumer warpgroup multiplies 64 rows.
#pragma once

#include "cutlass/arch/reg_reconfig.h"
#include "kernels/fp8_gemm/sm90/tile_epilogue.cuh"
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::fp8_gemm {

// One thread for each operand: a single one could not issue both as fast as narrow tiles go.
template <TileShape kShape, bool kIsB>
__device__ void LoadTiles(const TileParams& p, TileRing<kShape> ring) {
  const CUtensorMap& map = kIsB ? p.b_map : p.a_map;
  const int rows = kIsB ? kShape.cols : p.a_rows;
  // A pair loads half each of the operand that it shares.
  const bool shared = (kIsB ? p.order.pair_m : p.order.pair_n) > 1;
  const int skip = shared ? blockIdx.x % 2 * rows / 2 : 0;
  char* first = ring.first_tiles() + (kIsB ? ring.kBOffset : 0) + skip * kBlockK;
  const auto hint =
      kIsB && p.b_is_read_once ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL;
  const int first_k = p.first_block() * kBlockK, end_k = p.end_block() * kBlockK;
  sm90::PrefetchTensorMap(map);
  ring.PinStages();

  p.ForEachTile([&](RowTile tile, int tile_n) {
    const int layer = kIsB ? tile.expert : 0, row = skip + (kIsB ? tile_n * kShape.cols : tile.row);
    bool empty = ring.IsEmpty();
    if (!(kIsB && p.op.b_is_constant)) AwaitPreviousKernel();
#pragma unroll 1
    for (int k = first_k; k < end_k; k += kBlockK) {
      sm90::Barrier& full = ring.barriers().full;
      char* to = first + ring.offset();
      if (!empty) ring.AwaitEmpty();
      full.arrive_and_expect_tx(rows * kBlockK);
      ring.Advance();
      empty = ring.IsEmpty();  // Its answer takes as long as the rest of this loop.
      shared ? sm90::MulticastBox(map, layer, row, k, to, full, 0b11, hint)
             : sm90::LoadBox(map, layer, row, k, to, full, hint);
    }
  });
  // Consumers arrive through the cluster's network, so this block must outlive their last arrival.
  for (int i = 0; i < p.stages; ++i, ring.Advance()) ring.AwaitEmpty();
}

// One warp for each slot.
template <TileShape kShape>
__device__ void LoadScales(const TileParams& p, TileRing<kShape> ring, int slot) {
  sm90::RingPosition batch;
  bool in_use = false;
  const int first_block = p.first_block(), end_block = p.end_block();
  p.ForEachTile([&](RowTile tile, int tile_n) {
#pragma unroll 1
    for (int block = first_block; block < end_block; block += kShape.scale_batch()) {
      if (batch.stage == slot) {
        ring.scale_slot(slot).Fill(p.op, tile, tile_n * kShape.cols, block, p.a_scale_has_quads,
                                   slot, in_use);
        in_use = true;
      }
      batch.Advance(kScaleSlots);
    }
  });
}

template <int N>
__device__ __forceinline__ void StartFromBias(const Operands& op, int expert, int col,
                                              bool adds_bias, float (&sum)[N]) {
#pragma unroll
  for (float& value : sum) value = 0;
  if (!adds_bias) return;
  AwaitPreviousKernel();
  WithFloatType(op.bias.dtype, [&]<class T>(T) {
    const T* bias = static_cast<const T*>(op.bias.data) + op.bias.Offset(expert, 0);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int n = min(col + i / 4 * 8 + sm90::LaneIndex() % 4 * 2 + i % 2, op.n - 1);
      sum[i] = i % 4 < 2 ? float(bias[n * op.bias.col_stride]) : sum[i - 2];
    }
  });
}

// Each consumer warp. If K is split, a block has at most one tile.
template <TileShape kShape>
__device__ void Consume(const TileParams& p, TileRing<kShape> ring, char* shared, int warp) {
  TileMainloop<kShape> mainloop(ring, warp, p.order.cluster);
  const TileEpilogue<kShape> epilogue(p, shared, warp);
  if (p.store_by_tma && threadIdx.x == 0) sm90::PrefetchTensorMap(p.out_map);
  const int blocks = p.end_block() - p.first_block();
  const bool adds_bias = p.op.bias.data && ring.Splits(p.order).Owns(warp);
  p.ForEachTile([&](RowTile tile, int tile_n) {
    const int row = tile.row + warp * sm90::kWarpRows, col = tile_n * kShape.cols;
    float sum[kShape.cols / 2];
    StartFromBias(p.op, tile.expert, col, adds_bias, sum);
    mainloop.Run(blocks, p.keeps_in_step ? kShape.rows : sm90::Uniform(tile.end_row - tile.row),
                 sum);
    // A stage has been full, so its loader has seen the previous kernel end.
    if (ring.Splits(p.order).Reduce(warp, sum)) epilogue.Store(sum, row, tile.end_row - row, col);
  });
}

// Each launch's parameters start out uncached, and a miss takes 450 cycles. With each warp touching
// another line, the misses overlap.
__device__ __forceinline__ void TouchParameters(const TileParams& p) {
  constexpr int kLineWords = 16, kWords = (sizeof(p) - offsetof(TileParams, op)) / 4;
  const int word =
      reinterpret_cast<const int*>(&p.op)[min(threadIdx.x / 32 * kLineWords, kWords - 1)];
  if (word == INT_MIN) __nanosleep(0);  // A use, so that the load stays.
}

// nvcc cannot take a struct as a kernel's template argument, so the shape comes in pieces.
template <int kRows, int kCols, bool kRowScales, int kThreads, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    TileKernel(const __grid_constant__ TileParams p) {
  constexpr TileShape kShape{kRows, kCols, kRowScales};
  extern __shared__ __align__(1024) char shared[];
  TouchParameters(p);
  const TileRing<kShape> ring(shared, p.stages);
  ring.InitBarriers(p.order);
  sm90::PublishBarriers(p.order.cluster * p.order.splits > 1);
  const int warp = sm90::WarpIndex(), producer = warp - kShape.consumer_warps();
  if (producer >= 0) {
    cutlass::arch::warpgroup_reg_dealloc<kShape.producer_registers()>();
    if (producer == 0 && cute::elect_one_sync()) LoadTiles<kShape, true>(p, ring);
    if (producer == 1 && cute::elect_one_sync()) LoadTiles<kShape, false>(p, ring);
    if (producer >= 2) LoadScales(p, ring, producer - 2);
  } else {
    cutlass::arch::warpgroup_reg_alloc<kShape.consumer_registers()>();
    Consume(p, ring, shared, warp);
  }
}

template <TileShape kShape>
void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  // Small groups share nothing, so each reads its weights in one run.
  const int band_rows = op.row_tiles.list && schedule.streams_b ? kShape.rows : 2048;
  const int pair_m = schedule.pair_m, pair_n = schedule.pair_n;
  const int a_rows =
      std::min(kShape.rows, pair_n > 1 ? RoundUp(op.max_group_rows, 16) : op.max_group_rows);
  const bool store_by_tma = SizeOf(op.out.dtype) == 2 && TmaCanStore(op.out, op.n);
  TileParams params{
      .a_map = MakeTensorMap(MatrixStack{op.a}, op.m, op.k, {a_rows / pair_n, kBlockK, true}),
      .b_map = MakeTensorMap(op.b, op.n, op.k, {kShape.cols / pair_m, kBlockK, true}),
      .out_map = store_by_tma
                     ? MakeTensorMap(op.out, op.m, op.n, {sm90::kWarpRows, kShape.box_cols(), true})
                     : CUtensorMap{},
      .op = op,
      .order = {op.row_tiles, CeilDiv(op.n, kShape.cols), pair_m, pair_n, band_rows,
                schedule.splits},
      .stages = schedule.stages,
      .a_rows = a_rows,
      .store_by_tma = store_by_tma,
      .b_is_read_once = schedule.streams_b,
      .a_scale_has_quads = op.a_scale.dtype == DType::kFloat32 && op.a_scale.RowsAlignedTo(16) &&
                           op.k_blocks % 4 == 0,
      // A block that hurries through a group's last rows gets so far ahead of those that share its
      // weights that, with a long K, they leave L2 in between.
      .keeps_in_step = op.row_tiles.list && op.k >= 4096 && !schedule.streams_b,
  };
  for (int i = 1; i <= schedule.splits; ++i) {
    params.split_starts[i] = op.k_blocks * i / schedule.splits;
    params.a_scale_has_quads &= params.split_starts[i] % 4 == 0;
  }
  Launch<TileKernel<kShape.rows, kShape.cols, kShape.row_scales, kShape.threads(),
                    kShape.blocks_per_sm()>>(
      {unsigned(schedule.blocks), kShape.threads(),
       kShape.shared_bytes(schedule.stages, schedule.splits), pair_m * pair_n * schedule.splits},
      params, stream);
}

template <TileShape kShape>
Variant TileVariant() {
  return {
      .name = Concat("sm90_tile_", kShape.rows, "x", kShape.cols,
                     kShape.row_scales ? "_row_scales" : ""),
      .refusal = [](const Problem& problem,
                    const DeviceFacts& device) { return TileRefusal(kShape, problem, device); },
      .schedules = [](const Problem& problem,
                      const DeviceFacts& device) { return TileSchedules(kShape, problem, device); },
      .launch = LaunchTile<kShape>,
  };
}

}  // namespace warpkiln::fp8_gemm
