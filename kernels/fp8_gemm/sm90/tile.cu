// Launches the tile kernel, and lists its variants.
#include "kernels/fp8_gemm/sm90/tile_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::fp8_gemm {
namespace {

int BandRows(TileShape shape, const Operands& op, const Schedule& schedule) {
  // Small groups share nothing, so each reads its weights in one run.
  if (op.row_tiles.list) return schedule.streams_b ? shape.rows : 2048;
  // One wave reads the same from DRAM in any order. L2 has least to send if the 16 or so blocks in
  // a group of SMs form a square.
  const int64_t tiles = int64_t{CeilDiv(op.m, shape.rows)} * CeilDiv(op.n, shape.cols);
  return schedule.admits_late && tiles <= schedule.blocks ? 4 * shape.rows : 2048;
}

template <TileShape kShape>
void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  const int pair = schedule.pair_m, splits = schedule.splits;
  const TileOrder order(op.row_tiles, CeilDiv(op.n, kShape.cols), pair,
                        BandRows(kShape, op, schedule));
  const int a_rows = std::min(kShape.rows, op.max_group_rows);
  const bool store_by_tma = SizeOf(op.out.dtype) == 2 && TmaCanStore(op.out, op.n);
  // Every block asks for the same few lines, row by row, which only a long product makes up for. A
  // box must start at a multiple of 16 bytes.
  const bool a_scale_by_tma = kShape.rows == 128 && op.m > 128 && op.k_blocks >= 12 &&
                              op.a_scale.dtype == DType::kFloat32 && TmaCanAddress(op.a_scale) &&
                              (splits == 1 || op.k_blocks % (4 * splits) == 0);
  const int first_cols = CeilDiv(schedule.blocks / splits, order.band.value() * pair) * kShape.cols;
  const int prefetch_bytes = op.m <= 128 && !schedule.leaves_room ? WeightPrefetch::kGapBytes
                                                                  : WeightPrefetch::kUsualBytes;
  const TileArguments arguments{
      {
          .order = order,
          .stages = schedule.stages,
          .k_parts = {op.k_blocks, splits},
          .a_rows = a_rows,
          .ends = {op.row_tiles.list ? INT_MAX : op.m, op.n},
          .b_is_read_once = schedule.streams_b,
          .b_loads_early = op.b_is_constant,
          .admits_early = !schedule.admits_late,
          // A block that hurries through a group's last rows gets so far ahead of those that share
          // its weights that, with a long K, they leave L2 in between.
          .keeps_in_step = op.row_tiles.list && op.k >= 4096 && !schedule.streams_b,
          .a_scale_by_tma = a_scale_by_tma,
          .store_by_tma = store_by_tma,
          .prefetch = op.row_tiles.list
                          ? WeightPrefetch()
                          : WeightPrefetch(op.b.first, std::min(op.n, first_cols), op.k, splits,
                                           schedule.blocks, prefetch_bytes),
          .op = op,
      },
      {
          .operands = {{{op.a}, op.m, op.k, {a_rows, kBlockK, true}, !op.row_tiles.list},
                       {op.b, op.n, op.k, {kShape.cols / pair, kBlockK, true}}},
          .a_scale = a_scale_by_tma ? MakeTensorMap(op.a_scale, op.m, op.k_blocks,
                                                    {a_rows, kShape.scale_batch(), false})
                                    : CUtensorMap{},
          .out = store_by_tma
                     ? MakeTensorMap(op.out, op.m, op.n, {sm90::kWarpRows, kShape.box_cols(), true})
                     : CUtensorMap{},
      }};
  Launch<TileKernel<kShape.rows, kShape.cols, kShape.row_scales, kShape.threads(),
                    kShape.blocks_per_sm()>>(
      {unsigned(schedule.blocks), kShape.threads(), kShape.shared_bytes(schedule.stages, splits),
       pair * splits},
      arguments, stream);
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

}  // namespace

void AddTileVariants(std::vector<Variant>& table) {
  table.push_back(TileVariant<TileShape{128, 128}>());
  table.push_back(TileVariant<TileShape{128, 128, true}>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(TileVariant<TileShape{64, 32}>());
  table.push_back(TileVariant<TileShape{64, 64}>());
  table.push_back(TileVariant<TileShape{64, 96}>());
  table.push_back(TileVariant<TileShape{64, 128}>());
  table.push_back(TileVariant<TileShape{128, 64}>());
  table.push_back(TileVariant<TileShape{128, 96}>());
  table.push_back(TileVariant<TileShape{128, 160}>());
  table.push_back(TileVariant<TileShape{128, 192}>());
  table.push_back(TileVariant<TileShape{128, 224}>());
  table.push_back(TileVariant<TileShape{128, 256}>());
#endif
}

}  // namespace warpkiln::fp8_gemm
