// The GEMM for small M, whose time is that of reading b once.
//
// b fills wgmma's 64 rows, and the rows of a, the tokens, are its few columns. A block streams one
// strip of b, as wide as the planner needs to occupy every SM, and a cluster may split K.
#include "kernels/device/fetch.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/gemm/sm90/pipeline.cuh"
#include "kernels/gemm/sm90/variants.h"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/transposed_store.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::gemm::hopper {

struct StreamParams {
  Feed feeds[2];  // Of a and of b.
  Operands op;
  StreamLayout layout;
  SplitParts k_parts;
  WeightPrefetch prefetch;
  bool stores_vectors;
};

// To the sums of a warp, which are laid out as StoreTransposed expects.
template <int N>
__device__ __forceinline__ void AddAcc(const Matrix& acc, OutputPatch patch, float (&sum)[N]) {
  const int lane = sm90::LaneIndex();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int row = patch.row + i / 4 * 8 + lane % 4 * 2 + i % 2;
    const int col = patch.col + lane / 4 + i / 2 % 2 * 8;
    const char* from =
        static_cast<const char*>(acc.data) + acc.Offset(row, col) * SizeOf(acc.dtype);
    const bool inside = row < patch.end_row && col < patch.end_col;
    sum[i] += DecodeFloat(inside ? FetchFloat(from, acc.dtype) : 0, acc.dtype);
  }
}

template <int kTokens>
__global__ void __launch_bounds__(StreamLayout::kMaxThreads)
    StreamKernel(const __grid_constant__ StreamParams p) {
  extern __shared__ __align__(1024) char shared[];
  if (threadIdx.x == 32) {
    for (const Feed& feed : p.feeds) feed.maps.Prefetch();
  }
  const Operands& op = p.op;
  const StreamLayout& layout = p.layout;
  const int layer = blockIdx.z, row = blockIdx.y * kTokens;
  const int col = sm90::ClusterIndex() * layout.cols, rank = p.k_parts.rank();
  const int first_step = p.k_parts.first(), steps = p.k_parts.count();

  char* barriers = shared + layout.barrier_offset;
  Ring ring(shared, barriers, layout.stages, layout.stage_bytes, 1);
  const SplitSum<kTokens / 2> splits(
      layout.splits, rank, shared + layout.inbox_offset,
      *reinterpret_cast<sm90::Barrier*>(barriers + layout.stages * kStageBarrierBytes));
  ring.InitBarriers(layout.consumer_warps());
  if (threadIdx.x == layout.stages) splits.InitBarrier(layout.output_warps());
  sm90::PublishBarriers(layout.splits > 1);

  const int warp = sm90::WarpIndex(), operand = warp - layout.consumer_warps();
  if (operand >= 0) {
    if (!cute::elect_one_sync()) return;
    const Feed& feed = p.feeds[operand];
    AwaitPreviousKernel();
    feed.Load(ring, layer, operand ? col : row, first_step * kStep, steps);
    return;
  }

  // Columns past the strip and tokens past M give garbage that is never stored.
  const sm90::TileDescriptor a(shared);
  const sm90::TileDescriptor b = a + (kTokens + warp / 4 * sm90::kWarpgroupRows) * kRowBytes;
  const OutputPatch patch{row, op.m, col + warp * sm90::kWarpRows, min(col + layout.cols, op.n)};
  const Matrix out = op.out[layer];
  float sum[kTokens / 2];
  if (row == 0) p.prefetch.Start(first_step * kRowBytes, warp, layout.consumer_warps());
  AwaitPreviousKernel();
  Multiply<true>(op, ring, a, b, steps, sum, [] {});
  if (warp >= layout.output_warps() || !splits.Reduce(warp, sum)) return;
  if (op.acc.first.data) AddAcc(op.acc[layer], patch, sum);
  StoreTransposed(sum, out, patch, p.stores_vectors);
}

template <int kTokens>
void LaunchStream(const Operands& op, const Schedule& schedule, Stream stream) {
  const StreamLayout layout(kTokens, op.b_is_kn, schedule);
  const dim3 grid(CeilDiv(op.n, layout.cols) * layout.splits, CeilDiv(op.m, kTokens), op.batch);
  const StreamParams params{
      .feeds = {{op.a, false, op.m, op.k, std::min(op.m, kTokens), 1, 0, false},
                {op.b, op.b_is_kn, op.n, op.k, layout.cols, 1, kTokens * kRowBytes,
                 op.m <= kTokens}},
      .op = op,
      .layout = layout,
      .k_parts = {CeilDiv(op.k, kStep), layout.splits},
      .prefetch = PrefetchOf(op, op.n, layout.splits, grid.x),
      .stores_vectors = TakesTransposedVectors(op.out.first, op.n) && op.out.layer_stride % 4 == 0,
  };
  Launch<StreamKernel<kTokens>>({grid, layout.threads(), layout.shared_bytes(), layout.splits},
                                params, stream);
}

template <int kTokens>
Variant StreamVariant() {
  return {
      .name = Concat("sm90_stream_", kTokens),
      .refusal = [](const Problem& problem,
                    const DeviceFacts& device) { return StreamRefusal(kTokens, problem, device); },
      .schedules =
          [](const Problem& problem, const DeviceFacts& device) {
            return StreamSchedules(kTokens, problem, device);
          },
      .launch = LaunchStream<kTokens>,
  };
}

void AddStreamVariants(std::vector<Variant>& table) {
  table.push_back(StreamVariant<16>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(StreamVariant<32>());
  table.push_back(StreamVariant<64>());
  table.push_back(StreamVariant<128>());
#endif
}

}  // namespace warpkiln::gemm::hopper
