// Mamba-2 on Hopper: the four products of sm80/mma.cu, for chunks of 64 tokens, by TMA and wgmma.
#include "cutlass/arch/reg_reconfig.h"
#include "kernels/device/grid.cuh"
#include "kernels/runtime/tensor_map.h"
#include "kernels/selective_scan/sm90/movers.cuh"
#include "kernels/selective_scan/sm90/state.cuh"
#include "kernels/selective_scan/sm90/weights.cuh"

namespace warpkiln::selective_scan {
namespace {

using namespace hopper;

constexpr int kThreads = 3 * 128;

struct Params {
  Maps maps;
  HeadTiling tiling;
  int cluster_bits;
  Pass pass;
  Operands op;
};

template <int kDstate>
__global__ void __launch_bounds__(kThreads, 1) Chunked(const __grid_constant__ Params params) {
  const Operands& op = params.op;
  const HeadTile tile = params.tiling.Locate(op, blockIdx.x >> params.cluster_bits);
  const uint32_t cluster = 1 << params.cluster_bits;
  if (threadIdx.x == 0) {
    // Every thread arrives for itself. racecheck cannot follow one lane that arrives for a warp.
    Stage<kDstate> stage;
    for (int i = 0; i < stage.kStages; ++i, stage.Advance()) {
      stage.control().full.init(1 + 32);
      stage.control().done.init(128);
      stage.control().empty.init(64);
    }
    stage.weights_full().init(128);
    for (const CUtensorMap* map : {&params.maps.x, &params.maps.b, &params.maps.c}) {
      sm90::PrefetchTensorMap(*map);
    }
  }
  sm90::PublishBarriers(false);
  TouchParameters(op);
  // The first pass has awaited the inputs, so in the second only the state has to wait.
  if (!params.pass.second) AwaitPreviousKernel();
  Piece piece(op, tile, params.pass, kTokens);
  if (cluster > 1) piece.Share(blockIdx.x & (cluster - 1), cluster, kTokens);
  if (piece.is_idle) return AwaitPreviousKernel();

  // No CTA of a cluster may store the state until all have loaded it.
  const int warp = sm90::WarpIndex();
  if (cluster > 1 && warp < 8) cute::cluster_arrive_relaxed();
  if (warp < 4) {
    cutlass::arch::warpgroup_reg_dealloc<104>();
    if (warp < 2) {
      LoadChunks<kDstate>(op, params.maps, tile, piece, warp);
    } else {
      StoreChunks<kDstate>(op, tile, piece);
    }
  } else if (warp < 8) {
    cutlass::arch::warpgroup_reg_dealloc<144>();
    if (piece.has_outputs) FindWeights<kDstate>(piece);
  } else {
    cutlass::arch::warpgroup_reg_alloc<256>();
    StateWarps<kDstate> warps(op, tile, piece);
    AwaitPreviousKernel();
    warps.Load(params.pass.second);
    if (cluster > 1) cute::cluster_arrive(), cute::cluster_wait();
    warps.Run();
  }
  if (cluster > 1 && warp < 8) __syncwarp(), cute::cluster_wait();
}

CUtensorMap MapOf(const Operands& op, const Strided<4>& tensor, int heads, int columns) {
  const auto stride = [&](int axis) { return tensor.strides[axis] / SizeOf(tensor.dtype); };
  const int sequences = op.cu_seqlens ? 1 : op.sequences;
  return MakeTensorMap({{tensor.data, stride(1), 1, tensor.dtype}, sequences, stride(0)}, columns,
                       {.cols = 64, .swizzled = true},
                       {{op.tokens, stride(1), kTokens}, {heads, stride(2), 1}});
}

}  // namespace

void LaunchWgmma(const Operands& op, const Schedule& schedule, Stream stream) {
  const int dim = op.dim.value(), groups = op.groups.value();
  const Maps maps{MapOf(op, op.x, op.rows / dim, dim), MapOf(op, op.b, groups, op.dstate),
                  MapOf(op, op.c, groups, op.dstate)};
  const Params params{
      maps, HeadTiling(op, schedule.rows), std::countr_zero(unsigned(schedule.cluster)), {}, op};
  const LaunchShape shape{params.tiling.Blocks(op) * schedule.cluster, kThreads,
                          schedule.shared_bytes, schedule.cluster};
  const auto launch =
      op.dstate <= 128 ? LaunchPasses<Chunked<128>, Params> : LaunchPasses<Chunked<256>, Params>;
  launch(shape, params, schedule.splits, stream);
}

}  // namespace warpkiln::selective_scan
