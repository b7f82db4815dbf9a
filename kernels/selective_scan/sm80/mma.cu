// Mamba-2 on the tensor cores. All of a head's state decays at one rate, so a chunk of 32 tokens is
// four matrix products, with tokens as the rows of x, B, C and y:
//
//   weights = (C B^T) * the decay between the two tokens * dt'
//   y       = (C state^T) * the decay from the chunk's start + weights x
//   state   = state * the chunk's decay + (x * dt' * the decay to the chunk's end)^T B
//
// The state stays in float32 registers from the first chunk to the last.
#include "kernels/selective_scan/sm80/helpers.cuh"
#include "kernels/selective_scan/sm80/rows.cuh"

namespace warpkiln::selective_scan {
namespace {

struct Params {
  MmaLayout layout;
  HeadTiling tiling;
  int stages;
  Pass pass;
  Operands op;
};

constexpr int Threads(int dstate, int rows) {
  return kHelperThreads + rows / MmaLayout::kWarpRows * MmaLayout::RowWarps(dstate) * 32;
}

template <int kDstate>
__global__ void __launch_bounds__(Threads(kDstate, MmaLayout::MaxRows(kDstate)), 1)
    Chunked(const __grid_constant__ Params params) {
  const HeadTile tile = params.tiling.Locate(params.op, blockIdx.x);
  AwaitPreviousKernel();
  const Piece piece(params.op, tile, params.pass);
  if (piece.is_idle) return;
  if (threadIdx.x < kHelperThreads) {
    Helpers<kDstate>(params.op, params.layout, tile, piece).Run(params.stages);
  } else {
    StateRows<kDstate>(params.op, params.layout, tile, piece)
        .Run(params.stages, params.pass.second);
  }
}

}  // namespace

void LaunchMma(const Operands& op, const Schedule& schedule, Stream stream) {
  const Params params{
      MmaLayout(op.dstate, schedule.rows), HeadTiling(op, schedule.rows), schedule.stages, {}, op};
  const LaunchShape shape{params.tiling.Blocks(op), Threads(op.dstate, schedule.rows),
                          schedule.shared_bytes};
  const int dstate = MmaLayout::PaddedDstate(op.dstate);
  (dstate == 64    ? LaunchPasses<Chunked<64>, Params>
   : dstate == 128 ? LaunchPasses<Chunked<128>, Params>
   : dstate == 256 ? LaunchPasses<Chunked<256>, Params>
                   : LaunchPasses<Chunked<512>, Params>)(shape, params, schedule.splits, stream);
}

}  // namespace warpkiln::selective_scan
