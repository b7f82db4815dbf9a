// How both FP8 kernels load their codes and find their scales.
#pragma once

#include "kernels/fp8_gemm/sm100/variants.h"
#include "kernels/matmul/sm100/kernel.cuh"

namespace warpkiln::matmul::fp8 {

struct TmemOperands {
  TmemOperands(const Operands& op, const Schedule& schedule)
      : tiles(sm100::MakeTileParams(kPromotingSpan, op, schedule)),
        a_scale(op.a_scale),
        b_scale(op.b_scale),
        b_scale_shift(op.b_scale_shift()) {
    tiles.weights_map = MakeTensorMap(op.b, op.n, op.k, {sm100::kWeightRows, kBlockK, true});
    tiles.tokens_map =
        MakeTensorMap(op.a.first, op.m, op.k, {sm100::LoadedTokens(op), kBlockK, true});
  }

  __device__ void LoadSpan(const sm100::Block& block, sm100::Tile tile, int span,
                           const sm100::Ring& stages) const {
    sm90::LoadBox(tiles.weights_map, tile.rows.expert, tile.col, span * kBlockK,
                  block.weights(stages), stages.full(), tiles.weights_hint);
    sm90::LoadBox(tiles.tokens_map, tile.rows.row, span * kBlockK, block.tokens(stages),
                  stages.full());
  }

  __device__ Matrix scales(sm100::Tile tile, bool of_weights) const {
    return of_weights ? b_scale[tile.rows.expert] : a_scale;
  }
  // From a row of the operand to its row of scales.
  __device__ int shift(bool of_weights) const { return of_weights ? b_scale_shift : 0; }

  sm100::TileParams tiles;
  Matrix a_scale;
  MatrixStack b_scale;
  int b_scale_shift;
};

}  // namespace warpkiln::matmul::fp8
