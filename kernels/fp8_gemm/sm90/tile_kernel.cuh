// The FP8 GEMM for large M and for groups: persistent and warp-specialised.
//
// Two warps load the tiles of a and b by TMA, into a ring of stages that runs on across output
// tiles, and two more bring the scales. Each consumer warpgroup multiplies 64 rows.
#pragma once

#include "cutlass/arch/reg_reconfig.h"
#include "kernels/fp8_gemm/sm90/tile_epilogue.cuh"
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"

namespace warpkiln::fp8_gemm {

// One thread for each operand: a single one could not issue both as fast as narrow tiles go.
template <TileShape kShape>
__device__ void LoadTiles(const TileParams& p, const RowMaps& maps, TileRing<kShape> ring,
                          bool is_b) {
  const int rows = is_b ? kShape.cols : p.a_rows;
  const bool shared = is_b && p.order.pair > 1;  // Each block of the pair loads half.
  const int box_rows = shared ? rows / 2 : rows, skip = shared ? blockIdx.x % 2 * box_rows : 0;
  const int end = is_b ? p.ends[1] : p.ends[0];
  char* first = ring.first_tiles() + (is_b ? ring.kBOffset : 0) + skip * kBlockK;
  const auto hint =
      is_b && p.b_is_read_once ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL;
  const int first_k = p.k_parts.first() * kBlockK, end_k = first_k + p.k_parts.count() * kBlockK;
  const bool waits = !(is_b && p.b_loads_early), admits = !is_b && p.admits_early;
  ring.PinStages();

  p.ForEachTile([&](RowTile tile, int tile_n) {
    const int layer = is_b ? tile.expert : 0, top = is_b ? tile_n * kShape.cols : tile.row;
    const int row = top + skip, own_rows = RowsInside(row, box_rows, end);
    const int bytes = RowsInside(top, rows, end) * kBlockK;
    const CUtensorMap& map = maps.For(own_rows, box_rows);
    bool empty = ring.IsEmpty();
    if (waits) AwaitPreviousKernelOnly();
    if (admits) AdmitNextKernel();
#pragma unroll 1
    for (int k = first_k; k < end_k; k += kBlockK) {
      sm90::Barrier& full = ring.barriers().full;
      char* to = first + ring.offset();
      if (!empty) ring.AwaitEmpty();
      full.arrive_and_expect_tx(bytes);
      ring.Advance();
      empty = ring.IsEmpty();  // Its answer takes as long as the rest of this loop.
      if (own_rows == 0) continue;
      shared ? sm90::MulticastBox(map, layer, row, k, to, full, 0b11, hint)
             : sm90::LoadBox(map, layer, row, k, to, full, hint);
    }
  });
  // Consumers arrive through the cluster's network, so this block must outlive their last arrival.
  for (int i = 0; i < p.stages; ++i, ring.Advance()) ring.AwaitEmpty();
}

// One warp for each slot.
template <TileShape kShape>
__device__ void LoadScales(const TileParams& p, const CUtensorMap& a_map, TileRing<kShape> ring,
                           int slot) {
  sm90::RingPosition batch;
  bool in_use = false;
  const int first_block = p.k_parts.first(), end_block = first_block + p.k_parts.count();
  p.ForEachTile([&](RowTile tile, int tile_n) {
#pragma unroll 1
    for (int block = first_block; block < end_block; block += kShape.scale_batch()) {
      if (batch.stage == slot) {
        // TMA pads slowly, so it takes only whole boxes.
        const bool by_tma = kShape.rows == 128 && p.a_scale_by_tma &&
                            tile.row <= p.op.m - p.a_rows &&
                            block + kShape.scale_batch() <= p.op.k_blocks;
        ring.scale_slot(slot).Fill(p.op, by_tma ? &a_map : nullptr, p.a_rows, tile,
                                   tile_n * kShape.cols, block, slot, in_use);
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
  const int lane = sm90::LaneIndex();
  float values[N / 16];  // Of every 32nd column.
  WithFloatType(op.bias.dtype, [&]<class T>(T) {
    const T* bias = static_cast<const T*>(op.bias.data) + op.bias.Offset(expert, 0);
#pragma unroll
    for (int i = 0; i < N / 16; ++i) {
      values[i] = float(bias[min(col + 32 * i + lane, op.n - 1) * op.bias.col_stride]);
    }
  });
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int source = i / 4 % 4 * 8 + lane % 4 * 2 + i % 2;
    sum[i] = i % 4 < 2 ? __shfl_sync(~0u, values[i / 16], source) : sum[i - 2];
  }
}

// Each consumer warp. If K is split, a block has at most one tile.
template <TileShape kShape>
__device__ void Consume(const TileParams& p, const CUtensorMap& out_map, TileRing<kShape> ring,
                        char* shared, int warp) {
  TileMainloop<kShape> mainloop(ring, warp, p.order.pair);
  TileEpilogue<kShape> epilogue(p, out_map, shared, warp);
  if (threadIdx.x == 0) ring.Splits(p.k_parts).Expect(kShape.consumer_warps());
  const int blocks = p.k_parts.count();
  const bool adds_bias = p.op.bias.data && ring.Splits(p.k_parts).Owns(warp);
  p.ForEachTile([&](RowTile, int) {
    // The warp that sent it has seen the previous kernel end.
    const OutputTile tile = mainloop.AwaitTile();
    const int row = tile.row + warp * sm90::kWarpRows, col = tile.col;
    float sum[kShape.cols / 2];
    StartFromBias(p.op, tile.expert, col, adds_bias, sum);
    mainloop.Run(blocks, p.keeps_in_step ? kShape.rows : sm90::Uniform(tile.end_row - tile.row),
                 sum, [&] { epilogue.SendMore(); });
    if (ring.Splits(p.k_parts).Reduce(warp, sum)) epilogue.Store(sum, row, tile.end_row - row, col);
  });
  AdmitNextKernel();
}

struct TileArguments {
  TileParams params;
  TileMaps maps;
};

// nvcc cannot take a struct as a kernel's template argument, so the shape comes in pieces.
template <int kRows, int kCols, bool kRowScales, int kThreads, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    TileKernel(const __grid_constant__ TileArguments arguments) {
  constexpr TileShape kShape{kRows, kCols, kRowScales};
  extern __shared__ __align__(1024) char shared[];
  const auto& [p, maps] = arguments;
  const int warp = sm90::WarpIndex(), producer = warp - kShape.consumer_warps();
  // Both come from DRAM, so the maps are asked for before any parameter is awaited.
  if (producer >= 0 && cute::elect_one_sync()) {
    producer < 2 ? maps.operands[producer].Prefetch()
                 : sm90::PrefetchTensorMap(producer == 2 ? maps.a_scale : maps.out);
  }
  {
    const ParameterFetch fetch(p);
    if (producer < 0) TileRing<kShape>(shared, 0).InitBarriers(warp);
    sm90::PublishBarriers(false);
  }
  if (p.order.pair * p.k_parts.splits > 1) sm90::PublishBarriersToCluster();
  const TileRing<kShape> ring(shared, p.stages);
  if (producer >= 0) {
    cutlass::arch::warpgroup_reg_dealloc<kShape.producer_registers()>();
    if (producer >= 2) {
      LoadScales(p, maps.a_scale, ring, producer - 2);
    } else if (cute::elect_one_sync()) {
      LoadTiles(p, maps.operands[producer], ring, producer);
    }
  } else {
    p.prefetch.Start(p.k_parts.first() * kBlockK, warp, kShape.consumer_warps());
    cutlass::arch::warpgroup_reg_alloc<kShape.consumer_registers()>();
    Consume(p, maps.out, ring, shared, warp);
  }
}

}  // namespace warpkiln::fp8_gemm
