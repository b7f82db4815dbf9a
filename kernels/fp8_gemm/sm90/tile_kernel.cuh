// The FP8 GEMM for large M and for groups: persistent and warp-specialised.
//
// One warp loads tiles by TMA and one copies scales, into a ring of stages that runs on across
// output tiles. Each consumer warpgroup multiplies 64 rows.
#pragma once

#include "cutlass/arch/reg_reconfig.h"
#include "kernels/device/grid.cuh"
#include "kernels/fp8_gemm/sm90/scales.cuh"
#include "kernels/fp8_gemm/sm90/tile_epilogue.cuh"
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::fp8_gemm {

// One thread.
template <TileShape kShape>
__device__ void LoadTiles(const TileParams& p, TileRing<kShape> ring) {
  const TileOrder& order = p.order;
  // A pair loads half each of the operand that it shares.
  const int rank = blockIdx.x & (order.cluster - 1);
  const int a_skip = order.pair_n > 1 ? rank * p.a_rows / 2 : 0;
  const int b_skip = order.pair_m > 1 ? rank * kShape.cols / 2 : 0;
  const auto b_hint = p.flags & 1 ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL;
  sm90::PrefetchTensorMap(p.a_map);
  sm90::PrefetchTensorMap(p.b_map);
  if (p.op.weights_settled && !(p.flags & 16)) {
    // While the activations are being quantised, memory can already be busy.
    bool first = true;
    order.ForEachTile([&](RowTile, int tile_n) {
      for (int block = 0; first && block < min(p.stages, p.op.k_blocks); ++block) {
        sm90::PrefetchBox(p.b_map, 0, tile_n * kShape.cols + b_skip, block * kBlockK);
      }
      first = false;
    });
  }
  AwaitPreviousKernel();

  order.ForEachTile([&](RowTile tile, int tile_n) {
    const int a_row = tile.row + a_skip, b_row = tile_n * kShape.cols + b_skip;
#pragma unroll 1
    for (int k = 0; k < p.op.k; k += kBlockK, ring.Advance()) {
      sm90::Barrier& full = ring.control().full;
      char* a = ring.first_tiles() + ring.offset() + a_skip * kBlockK;
      char* b = ring.first_tiles() + ring.offset() + ring.kBOffset + b_skip * kBlockK;
      ring.AwaitEmpty();
      order.pair_m > 1 ? sm90::MulticastBox(p.b_map, tile.expert, b_row, k, b, full, 0b11, b_hint)
                       : sm90::LoadBox(p.b_map, tile.expert, b_row, k, b, full, b_hint);
      order.pair_n > 1 ? sm90::MulticastBox(p.a_map, a_row, k, a, full, 0b11)
                       : sm90::LoadBox(p.a_map, a_row, k, a, full);
      full.arrive_and_expect_tx((p.a_rows + kShape.cols) * kBlockK);
    }
  });
  // The peer's consumers arrive on our barriers, so this block must outlive their last arrival.
  for (int i = 0; order.cluster > 1 && i < p.stages; ++i, ring.Advance()) ring.AwaitEmpty();
}

// One warp. Scales of rows and columns outside the output stay unset: they affect nothing stored.
template <TileShape kShape>
__device__ void LoadScales(const TileParams& p, TileRing<kShape> ring) {
  const Operands& op = p.op;
  const int lane = sm90::LaneIndex();
  AwaitPreviousKernel();
  p.order.ForEachTile([&](RowTile tile, int tile_n) {
    const int col = tile_n * kShape.cols + lane * kShape.scale_cols();
    const int end_col = min((tile_n + 1) * kShape.cols, op.n), b_row = col >> op.b_scale_shift;
    ScaleCursor<32, kShape.rows / 32> a(op.a_scale, tile.row + lane, tile.end_row, 0);
    ScaleCursor<32, CeilDiv(kShape.b_scales(), 32)> b(
        op.b_scale[tile.expert], b_row, kShape.row_scales ? end_col : b_row + (col < end_col), 0);
#pragma unroll 1
    for (int block = 0; block < op.k_blocks; ++block, ring.Advance()) {
      auto& control = ring.control();
      ring.AwaitEmpty();
      a.CopyNext(control.a_scale + lane);
      b.CopyNext(control.b_scale + lane);
      sm90::ArriveAfterCopies(control.full);
    }
  });
}

template <int N>
__device__ __forceinline__ void StartFromBias(const Operands& op, int expert, int col,
                                              float (&sum)[N]) {
#pragma unroll
  for (float& value : sum) value = 0;
  if (!op.bias.data) return;
  WithFloatType(op.bias.dtype, [&]<class T>(T) {
    const T* bias = static_cast<const T*>(op.bias.data) + op.bias.Offset(expert, 0);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int n = min(col + AccumulatorColumn(i), op.n - 1);
      sum[i] = i % 4 < 2 ? float(bias[n * op.bias.col_stride]) : sum[i - 2];
    }
  });
}

// Each consumer warp.
template <TileShape kShape>
__device__ void Consume(const TileParams& p, TileRing<kShape> ring, char* shared, int warp) {
  TileMainloop<kShape> mainloop(ring, warp, p.order.cluster, p.flags);
  const TileEpilogue<kShape> epilogue(p, shared, warp);
  if (p.store_by_tma && threadIdx.x == 0) sm90::PrefetchTensorMap(p.out_map);
  AwaitPreviousKernel();
  p.order.ForEachTile([&](RowTile tile, int tile_n) {
    const int row = tile.row + warp * sm90::kWarpRows, col = tile_n * kShape.cols;
    float sum[kShape.cols / 2];
    StartFromBias(p.op, tile.expert, col, sum);
    mainloop.Run(p.op.k_blocks, sm90::Uniform(tile.end_row - tile.row), sum);
    epilogue.Store(sum, row, tile.end_row - row, col);
  });
}

// nvcc cannot take a struct as a kernel's template argument, so the shape comes in pieces.
template <int kRows, int kCols, bool kOverlaps, bool kRowScales, int kThreads, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    TileKernel(const __grid_constant__ TileParams p) {
  constexpr TileShape kShape{kRows, kCols, kOverlaps, kRowScales};
  extern __shared__ __align__(1024) char shared[];
  const TileRing<kShape> ring(shared, p.stages);
  ring.InitBarriers(p.order.cluster);
  const int warp = sm90::WarpIndex(), producer = warp - kShape.consumer_warps();
  if (producer >= 0) {
    if constexpr (kShape.trades_registers()) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (producer == 0 && cute::elect_one_sync()) LoadTiles(p, ring);
    if (producer == 1) LoadScales(p, ring);
  } else {
    if constexpr (kShape.trades_registers()) cutlass::arch::warpgroup_reg_alloc<232>();
    Consume(p, ring, shared, warp);
  }
}

template <TileShape kShape>
void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  constexpr int kBandRows = 2048;
  const int pair_m = schedule.pair_m, pair_n = schedule.pair_n;
  const int a_rows =
      std::min(kShape.rows, pair_n > 1 ? RoundUp(op.max_group_rows, 16) : op.max_group_rows);
  const bool store_by_tma = SizeOf(op.out.dtype) == 2 && TmaCanStore(op.out, op.n);
  const TileParams params{
      .a_map = MakeTensorMap(op.a, op.m, op.k, {a_rows / pair_n, kBlockK, true}),
      .b_map = MakeTensorMap(op.b, op.n, op.k, {kShape.cols / pair_m, kBlockK, true}),
      .out_map = store_by_tma
                     ? MakeTensorMap(op.out, op.m, op.n, {sm90::kWarpRows, kShape.box_cols(), true})
                     : CUtensorMap{},
      .op = op,
      .order = {op.row_tiles, CeilDiv(op.n, kShape.cols), pair_m, pair_n, kBandRows},
      .stages = schedule.stages,
      .a_rows = a_rows,
      .store_by_tma = store_by_tma,
      .flags = schedule.flags,
  };
  Launch<TileKernel<kShape.rows, kShape.cols, kShape.overlaps, kShape.row_scales, kShape.threads(),
                    kShape.blocks_per_sm()>>(
      {unsigned(schedule.blocks), kShape.threads(), kShape.shared_bytes(schedule.stages),
       pair_m * pair_n},
      params, stream);
}

template <TileShape kShape>
Variant TileVariant() {
  return {
      .name = Concat("sm90_tile_", kShape.rows, "x", kShape.cols, kShape.overlaps ? "o" : "",
                     kShape.row_scales ? "_row_scales" : ""),
      .refusal = [](const Problem& problem,
                    const DeviceFacts& device) { return TileRefusal(kShape, problem, device); },
      .schedules = [](const Problem& problem,
                      const DeviceFacts& device) { return TileSchedules(kShape, problem, device); },
      .launch = LaunchTile<kShape>,
  };
}

}  // namespace warpkiln::fp8_gemm
