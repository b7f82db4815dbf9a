// Launches the streaming kernel, and lists its variants.
#include "kernels/fp8_gemm/sm90/stream_kernel.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul::fp8 {
namespace {

template <StreamShape kShape>
void LaunchStream(const Operands& op, const Schedule& schedule, Stream stream) {
  const StreamLayout layout(kShape, op, schedule);
  const dim3 grid(CeilDiv(op.n, layout.weight_rows) * layout.splits, CeilDiv(op.m, kShape.tokens),
                  schedule.parts);
  const SplitParts k_parts(op.k_blocks(), schedule);
  const StreamParams params{
      .layout = layout,
      .k_parts = k_parts,
      .store_vectors = TakesTransposedVectors(op),
      // Where the ring holds less than half of a block's weights, that was slower by up to 1 us.
      .loads_early = op.b_is_constant && 2 * layout.stages * kShape.depth > k_parts.each,
      .a_is_bfloat16 = op.a.first.dtype == DType::kBFloat16,
      .m = op.m,
      .n = op.n,
      .b_scale_shift = op.b_scale_shift(),
      .prefetch = {op, op.n, schedule, int(grid.x)},
      .a_scale = op.a_scale,
      .b_scale = op.b_scale.first,
      .epilogue = op.epilogue,
  };
  const StreamArguments arguments{
      .params = params,
      .a_map =
          MakeTensorMap(op.a.first, op.m, op.k, {layout.token_rows, kBlockK, !kShape.quantizes}),
      .b_map = MapRows(op.b, op.n, op.k, {layout.weight_rows, kBlockK, true}, op.epilogue.order),
  };
  Launch<StreamKernel<kShape.tokens, kShape.depth, kShape.quantizes, kShape.registers()>>(
      {grid, layout.threads(), layout.shared_bytes, layout.splits}, arguments, stream);
}

template <StreamShape... kShapes>
void Add(Table& table) {
  (table.push_back(StreamVariant(kShapes, LaunchStream<kShapes>)), ...);
}

}  // namespace

void AddStreamVariants(Table& table) {
  Add<StreamShape{16, 2}, StreamShape{16, 2, true}>(table);
#ifndef WARPKILN_FAST_BUILD
  Add<StreamShape{8, 2}, StreamShape{8, 4}, StreamShape{8, 2, true}, StreamShape{8, 4, true},
      StreamShape{16, 1}, StreamShape{16, 1, true}>(table);
  table.back().replaces = {"sm90_stream_32x128_quantizing"};
  Add<StreamShape{32, 2}, StreamShape{64, 1}>(table);
#endif
}

}  // namespace warpkiln::matmul::fp8
