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
  Divisor head_tiles, heads, group_heads;
  uint32_t tile_rows;
  int stages;
  Pass pass;
  Operands op;
};

constexpr int Threads(int rows) { return kHelperThreads + rows / MmaLayout::kWarpRows * 32; }

__device__ __forceinline__ HeadTile Locate(const Params& params) {
  const auto [outer, tile] = params.head_tiles.Divide(blockIdx.x);
  const auto [sequence, head] = params.heads.Divide(outer);
  const uint32_t dim = params.op.dim.value(), first = tile * params.tile_rows;
  return {{sequence, params.group_heads.Divide(head).quotient, head * dim + first,
           min(params.tile_rows, dim - first)},
          head,
          first};
}

template <int kDstate>
__global__ void __launch_bounds__(Threads(MmaLayout::MaxRows(kDstate)), 1)
    Chunked(const __grid_constant__ Params params) {
  const HeadTile tile = Locate(params);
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
  const uint32_t dim = op.dim.value(), heads = op.rows / dim, tiles = CeilDiv(dim, schedule.rows);
  const Params params{.layout = MmaLayout(op.dstate, schedule.rows),
                      .head_tiles = Divisor(tiles),
                      .heads = Divisor(heads),
                      .group_heads = Divisor(op.group_rows / dim),
                      .tile_rows = uint32_t(schedule.rows),
                      .stages = schedule.stages,
                      .op = op};
  const LaunchShape shape{op.sequences * heads * tiles, Threads(schedule.rows),
                          schedule.shared_bytes};
  const int dstate = MmaLayout::PaddedDstate(op.dstate);
  (dstate == 64    ? LaunchPasses<Chunked<64>, Params>
   : dstate == 128 ? LaunchPasses<Chunked<128>, Params>
                   : LaunchPasses<Chunked<256>, Params>)(shape, params, schedule.splits, stream);
}

}  // namespace warpkiln::selective_scan
