// The GEMM for small M, whose time is that of reading b once.
//
// b fills wgmma's 64 rows, and the rows of a, the tokens, are its few columns. A block streams one
// strip of b, as wide as the planner needs to occupy every SM, and a cluster may split K.
#include "kernels/gemm/sm90/multiply.cuh"
#include "kernels/matmul/sm90/feed.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/transposed_store.cuh"
#include "kernels/matmul/sm90/weight_prefetch.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul::halves {

struct StreamParams {
  StreamLayout layout;
  SplitParts k_parts;
  Feed feeds[2];  // Of a and of b.
  WeightPrefetch prefetch;
  int m, n;
  Encoding encoding;
  bool stores_vectors;
  Epilogue epilogue;
  RowMaps maps[2];
};

template <int kTokens, int kRegisters>
__global__ void __maxnreg__(kRegisters) StreamKernel(const __grid_constant__ StreamParams p) {
  extern __shared__ __align__(1024) char shared[];
  if (threadIdx.x == 32) {
    for (const RowMaps& maps : p.maps) maps.Prefetch();
  }
  const ParameterFetch fetch(p);
  const StreamLayout& layout = p.layout;
  const int row = blockIdx.y * kTokens, col = sm90::ClusterIndex() * layout.cols;
  const int first_step = p.k_parts.first(), steps = p.k_parts.count();

  Ring ring(shared + layout.barrier_offset, layout.stages);
  const SplitSum<kTokens / 2> splits(layout.splits, p.k_parts.rank(), shared + layout.inbox_offset,
                                     ring[layout.stages].full);
  if (threadIdx.x < layout.stages) ring.Init(threadIdx.x, 2, layout.consumer_warps());
  if (threadIdx.x == layout.stages) splits.InitBarrier(layout.output_warps());
  sm90::PublishBarriers(layout.splits > 1);

  const int warp = sm90::WarpIndex(), operand = warp - layout.consumer_warps();
  if (operand >= 0) {
    if (!cute::elect_one_sync()) return;
    p.feeds[operand].Load<kStep, true, true>(p.maps[operand], ring, shared, layout.stage_bytes,
                                             blockIdx.z, operand ? col : row, first_step * kStep,
                                             (first_step + steps) * kStep);
    return;
  }

  // Columns past the strip and tokens past M give garbage that is never stored.
  const sm90::TileDescriptor a(shared);
  const sm90::TileDescriptor b = a + (kTokens + warp / 4 * sm90::kWarpgroupRows) * kRowBytes;
  if (row == 0) p.prefetch.Start(first_step * kRowBytes, warp, layout.consumer_warps());
  AwaitPreviousKernel();
  const TransposedStore store(
      p.epilogue, 0, {row, p.m, col + warp * sm90::kWarpRows, min(col + layout.cols, p.n)});
  const auto release = [&](int stage) {
    if (sm90::LaneIndex() == 0) ring[stage].empty.arrive();
  };
  float sum[kTokens / 2];
  Multiply<true, true>(p.encoding, ring, layout.stage_bytes, a, b, steps, sum, release, [] {});
  if (warp < layout.output_warps() && splits.Reduce(warp, sum)) {
    store.Take<4>(sum, blockIdx.z, p.stores_vectors);
  }
}

template <int kTokens>
void LaunchStream(const Operands& op, const Schedule& schedule, Stream stream) {
  const StreamLayout layout(op.b_is_kn, schedule);
  const dim3 grid(CeilDiv(op.n, layout.cols) * layout.splits, CeilDiv(op.m, kTokens),
                  op.batch * schedule.parts);
  const Feed a = Feed::OfA(op, kTokens, true);
  const Feed b = Feed::OfB(op, kTokens, layout.cols, 1, op.m <= kTokens);
  const StreamParams params{
      .layout = layout,
      .k_parts = {CeilDiv(op.k, kStep), schedule},
      .feeds = {a, b},
      .prefetch = {op, op.n, schedule, int(grid.x)},
      .m = op.m,
      .n = op.n,
      .encoding = {op, schedule},
      .stores_vectors = TakesTransposedVectors(op),
      .epilogue = op.epilogue,
      .maps = {a.Maps(op.a, op.m, op), b.Maps(op.b, op.n, op)},
  };
  Launch<StreamKernel<kTokens, StreamRegisters(kTokens)>>(
      {grid, layout.threads(), layout.shared_bytes(), layout.splits}, params, stream);
}

void AddStreamVariants(Table& table) {
  table.push_back(StreamVariant(16, LaunchStream<16>));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(StreamVariant(32, LaunchStream<32>));
  table.push_back(StreamVariant(64, LaunchStream<64>));
  table.push_back(StreamVariant(128, LaunchStream<128>));
#endif
}

}  // namespace warpkiln::matmul::halves
