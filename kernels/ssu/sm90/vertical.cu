// A producer warp streams a tile's rows down through a ring of stages with bulk copies, while the
// consumers decode the tokens. Consumers take each stage into registers, free it at once, and
// store to global memory themselves.
#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/bulk.cuh"
#include "kernels/runtime/cuda.h"
#include "kernels/ssu/fragment.cuh"
#include "kernels/ssu/launch.h"

namespace warpkiln::ssu {
namespace {

constexpr int kRows = kVerticalThreadRows;
static_assert(sizeof(sm90::StageBarriers) == kStageBarrierBytes);

struct Params {
  Tiling tiling;
  StageLayout layout;
  uint32_t stages, stage_rows, stage_bytes;
  bool prefetch;
  Operands op;
};

template <class State>
__global__ void __launch_bounds__(kMaxThreads + 32)
    Vertical(const __grid_constant__ Params params) {
  extern __shared__ __align__(128) char ring[];
  using Part = Fragment<State, kRows>;
  const Operands& op = params.op;
  const Tile tile = params.tiling.Locate(op, blockIdx.x);
  const uint32_t consumers = blockDim.x - 32, row_bytes = op.dstate * sizeof(State);
  char* const staged_tokens = ring + params.stages * params.stage_bytes;
  auto* const barriers =
      reinterpret_cast<sm90::StageBarriers*>(staged_tokens + params.layout.bytes());

  if (threadIdx.x < params.stages) {
    barriers[threadIdx.x].full.init(1);
    barriers[threadIdx.x].empty.init(consumers);
  }
  sm90::PublishBarriers(false);
  if (params.prefetch && threadIdx.x == consumers)
    PrefetchState(op, tile, SourceSlot(op, GuessSource(op, tile.sequence)));
  if (params.prefetch) TouchParameters(params);
  AwaitPreviousKernel();

  const Tokens tokens{0, op.tokens};
  const FetchedIndex source = FetchSource(op, tile.sequence);
  const typename Part::template Stage<true> stage(op, params.layout, tile, staged_tokens,
                                                  consumers);
  if (threadIdx.x < consumers) stage.Load(tokens);
  const int slot = SourceSlot(op, source);
  if (slot < 0) return ZeroOutput(op, tile, tokens);
  sm90::RingPosition at;

  if (threadIdx.x >= consumers) {
    if (threadIdx.x != consumers) return;
    for (uint32_t row = 0; row < tile.rows; row += params.stage_rows, at.Advance(params.stages)) {
      const uint32_t bytes = min(params.stage_rows, tile.rows - row) * row_bytes;
      auto& [full, empty] = barriers[at.stage];
      empty.wait(at.phase ^ 1);
      full.arrive_and_expect_tx(bytes);
      sm90::LoadBytes(op.state.At(slot, 0, tile.first_row + row), bytes,
                      ring + at.stage * params.stage_bytes, full);
    }
    return;
  }

  const Step last = FinalStep(op, tile.sequence, slot);
  sm90::SyncFirstThreads(consumers);
  for (uint32_t top = 0; top < tile.rows; top += params.stage_rows, at.Advance(params.stages)) {
    // Rows come in whole warps, so a warp is either idle or fully active.
    Part part(threadIdx.x, params.layout.lane_bits, op.dstate, tile.rows - top);
    if (!part.active) break;
    const uint32_t tile_row = top + part.row, row = tile.first_row + tile_row;
    barriers[at.stage].full.wait(at.phase);
    part.Decode(part.template Fetch<false>(
        {ring + at.stage * params.stage_bytes + part.row * row_bytes, row_bytes}));
    if (top + params.stages * params.stage_rows < tile.rows) {
      sm90::FenceForAsyncReads();  // It also orders these reads before the next copy's writes.
      barriers[at.stage].empty.arrive();
    }

#pragma unroll 1
    for (uint32_t t = 0; t < op.tokens; ++t) {
      const auto sums =
          part.Advance(stage[t], tile_row, [](float decay, int, int) { return decay; });
      stage[t].sums(part.lane / 4)[tile_row + part.lane % 4] = TradeSums(sums, part.lane);
    }
    if (last.slot >= 0) part.Store(InState(op, last.slot, row), row, bool(op.seed), last.key);
  }
  sm90::SyncFirstThreads(consumers);
  stage.WriteOutput(tokens);
}

}  // namespace

void LaunchVertical(const Operands& op, const Schedule& schedule, Stream stream) {
  const uint32_t stage_rows = schedule.threads / LanesPerRow(op.dstate) * kRows;
  const Params params{Tiling(op, schedule.rows),
                      schedule.layout,
                      uint32_t(schedule.stages),
                      stage_rows,
                      stage_rows * op.dstate * SizeOf(op.state.dtype),
                      schedule.prefetch,
                      op};
  const LaunchShape shape{params.tiling.Blocks(op), schedule.threads + 32, schedule.shared_bytes};
  WithFloatType(op.state.dtype,
                [&]<class State>(State) { Launch<Vertical<State>>(shape, params, stream); });
}

}  // namespace warpkiln::ssu
