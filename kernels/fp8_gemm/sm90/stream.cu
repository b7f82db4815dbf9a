// Launches the streaming kernel, and lists its variants.
#include "kernels/fp8_gemm/sm90/stream_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::fp8_gemm {
namespace {

template <StreamShape kShape>
void LaunchStream(const Operands& op, const Schedule& schedule, Stream stream) {
  const StreamLayout layout(kShape, op.m, op.b_scale_shift == 0, schedule);
  const dim3 grid(CeilDiv(op.n, layout.weight_rows) * layout.splits, CeilDiv(op.m, kShape.tokens));
  // Where the ring holds less than half of a block's weights, that was slower by up to 1 us.
  const bool loads_early =
      op.b_is_constant && 2 * layout.stages * kShape.depth * layout.splits > op.k_blocks;
  const StreamParams params{
      .layout = layout,
      .k_parts = {op.k_blocks, layout.splits},
      .store_vectors = TakesTransposedVectors(op.out, op.n),
      .loads_early = loads_early,
      .prefetch = {op.b.first, op.n, op.k, layout.splits, int(grid.x),
                   schedule.leaves_room ? WeightPrefetch::kUsualBytes : WeightPrefetch::kGapBytes},
      .op = op,
  };
  const StreamArguments arguments{
      .params = params,
      .a_map = MakeTensorMap(op.a, op.m, op.k, {layout.token_rows, kBlockK, !kShape.quantizes}),
      .b_map = MakeTensorMap(op.b.first, op.n, op.k, {layout.weight_rows, kBlockK, true}),
  };
  Launch<StreamKernel<kShape.tokens, kShape.depth, kShape.quantizes, kShape.max_threads()>>(
      {grid, layout.threads(), layout.shared_bytes, layout.splits}, arguments, stream);
}

template <StreamShape kShape>
Variant StreamVariant() {
  return {
      .name = Concat("sm90_stream_", kShape.tokens, "x", kShape.depth * kBlockK,
                     kShape.quantizes ? "_quantizing" : ""),
      .refusal = [](const Problem& problem,
                    const DeviceFacts& device) { return StreamRefusal(kShape, problem, device); },
      .schedules =
          [](const Problem& problem, const DeviceFacts& device) {
            return StreamSchedules(kShape, problem, device);
          },
      .launch = LaunchStream<kShape>,
  };
}

}  // namespace

void AddStreamVariants(std::vector<Variant>& table) {
  table.push_back(StreamVariant<StreamShape{16, 2}>());
  table.push_back(StreamVariant<StreamShape{16, 2, true}>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(StreamVariant<StreamShape{8, 2}>());
  table.push_back(StreamVariant<StreamShape{8, 4}>());
  table.push_back(StreamVariant<StreamShape{8, 2, true}>());
  table.push_back(StreamVariant<StreamShape{8, 4, true}>());
  table.push_back(StreamVariant<StreamShape{16, 1}>());
  table.push_back(StreamVariant<StreamShape{16, 1, true}>());
  table.back().replaces = {"sm90_stream_32x128_quantizing"};
  table.push_back(StreamVariant<StreamShape{32, 2}>());
  table.push_back(StreamVariant<StreamShape{64, 1}>());
#endif
}

}  // namespace warpkiln::fp8_gemm
