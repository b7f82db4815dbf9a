// A producer warp moves across a tile, loading 128 bytes of every row into each stage of a ring
// and storing them again once the consumers have updated them in place. Two threads own a row, so
// sums need no exchange between lanes, and a warp reads B and C as broadcasts.
#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/bulk.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"
#include "kernels/ssu/launch.h"
#include "kernels/ssu/token_stage.cuh"

namespace warpkiln::ssu {
namespace {

constexpr int kThreadPackets = kStripBytes / sizeof(Packet) / 2;

// On Blackwell, ptxas spills to gain occupancy unless it is told that two blocks an SM will do.
#if __CUDA_ARCH__ >= 1000
constexpr int kMinBlocks = 2;
#else
constexpr int kMinBlocks = 0;
#endif

struct Params {
  CUtensorMap map;  // The state as one matrix, in which a slot starts every `slot_rows` rows.
  uint32_t slot_rows;
  Tiling tiling;
  StageLayout layout;
  uint32_t stages;
  bool prefetch;
  Operands op;
};

template <class State>
struct Ring {
  static constexpr uint32_t kStripColumns = kStripBytes / sizeof(State);

  char* stages;
  sm90::StageBarriers* barriers;  // `empty` means that a stage is ready to be stored.
  uint32_t stage_bytes, strips;

  __device__ char* Stage(int stage) const { return stages + stage * stage_bytes; }
};

template <class State>
__device__ void Produce(const Params& params, const Tile& tile, Ring<State> ring, int slot) {
  const auto load = [&](uint32_t strip, int stage) {
    ring.barriers[stage].full.arrive_and_expect_tx(ring.stage_bytes);
    sm90::LoadBox(params.map, slot * params.slot_rows + tile.first_row, strip * ring.kStripColumns,
                  ring.Stage(stage), ring.barriers[stage].full);
  };
  for (uint32_t strip = 0; strip < params.stages; ++strip) load(strip, strip);

  const int destination = FinalStep(params.op, tile.sequence, slot).slot;
  sm90::RingPosition at;
  for (uint32_t strip = 0; strip < ring.strips; ++strip, at.Advance(params.stages)) {
    ring.barriers[at.stage].empty.wait(at.phase);
    if (destination >= 0) {
      sm90::StoreBox(params.map, destination * params.slot_rows + tile.first_row,
                     strip * ring.kStripColumns, ring.Stage(at.stage));
      sm90::CommitStores();
    }
    if (strip + params.stages < ring.strips) {
      sm90::AwaitStoreReads();
      load(strip + params.stages, at.stage);
    }
  }
  sm90::AwaitStoreReads();
}

// Updates one thread's half of a row of one strip, for all tokens.
template <class State, class Stage>
__device__ void Consume(const Operands& op, const Stage& stage, char* strip, uint32_t first_column,
                        uint32_t row, uint32_t half, uint32_t key) {
  constexpr int kColumns = kPacketColumns<State>, kValues = kThreadPackets * kColumns;
  const uint32_t column = first_column + half * kValues;
  const auto packet = [&](int p) -> Packet& {
    const int offset = row * kStripBytes + (half * kThreadPackets + p) * sizeof(Packet);
    return *reinterpret_cast<Packet*>(strip + sm90::Swizzle<kStripBytes>(offset));
  };
  float state[kValues];
#pragma unroll
  for (int p = 0; p < kThreadPackets; ++p) Unpack<State>(packet(p), 1.f, state + p * kColumns);

#pragma unroll 1
  for (uint32_t t = 0; t < op.tokens; ++t) {
    const StagedToken token = stage[t];
    const float input = token.input()[row], decay = token.decay()[row];
    float sums[2] = {first_column == 0 ? 0.f : token.sums(half)[row], 0.f};
#pragma unroll
    for (int q = 0; q < kValues / 4; ++q) {
      const Quad b = token.b()[column / 4 + q], c = token.c()[column / 4 + q];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& value = state[4 * q + i];
        value = fmaf(input, b.values[i], value * decay);
        sums[i % 2] = fmaf(value, c.values[i], sums[i % 2]);
      }
    }
    token.sums(half)[row] = sums[0] + sums[1];
  }

  WithStochastic<State>(bool(op.seed), [&](auto noisy) {
#pragma unroll
    for (int p = 0; p < kThreadPackets; ++p) {
      packet(p) = Pack<State>(state + p * kColumns, {1.f, noisy, key}, column + p * kColumns);
    }
  });
}

template <class State>
__global__ void __launch_bounds__(kMaxThreads + 32, kMinBlocks)
    Horizontal(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char swizzled[];
  const Operands& op = params.op;
  const Tile tile = params.tiling.Locate(op, blockIdx.x);
  const uint32_t consumers = 2 * tile.rows, stage_bytes = tile.rows * kStripBytes;
  char* const staged_tokens = swizzled + params.stages * stage_bytes;
  const Ring<State> ring{
      swizzled, reinterpret_cast<sm90::StageBarriers*>(staged_tokens + params.layout.bytes()),
      stage_bytes, op.dstate / Ring<State>::kStripColumns};

  if (threadIdx.x < params.stages) {
    ring.barriers[threadIdx.x].full.init(1);
    ring.barriers[threadIdx.x].empty.init(consumers);
  }
  sm90::PublishBarriers(false);
  if (threadIdx.x == consumers) {
    sm90::PrefetchTensorMap(params.map);
    if (params.prefetch) PrefetchState(op, tile, SourceSlot(op, GuessSource(op, tile.sequence)));
  }
  AwaitPreviousKernel();

  const Tokens tokens{0, op.tokens};
  const FetchedIndex source = FetchSource(op, tile.sequence);
  const TokenStage<true, false> stage(op, params.layout, tile, staged_tokens, consumers);
  if (threadIdx.x < consumers) stage.Load(tokens);
  const int slot = SourceSlot(op, source);
  if (slot < 0) return ZeroOutput(op, tile, tokens);
  if (threadIdx.x >= consumers) {
    if (threadIdx.x == consumers) Produce(params, tile, ring, slot);
    return;
  }

  const uint32_t half = threadIdx.x >= tile.rows, row = threadIdx.x - half * tile.rows;
  const uint32_t key = Absorb(FinalStep(op, tile.sequence, slot).key, tile.first_row + row);
  sm90::SyncFirstThreads(consumers);
  sm90::RingPosition at;
  for (uint32_t strip = 0; strip < ring.strips; ++strip, at.Advance(params.stages)) {
    ring.barriers[at.stage].full.wait(at.phase);
    Consume<State>(op, stage, ring.Stage(at.stage), strip * ring.kStripColumns, row, half, key);
    sm90::FenceForAsyncReads();
    ring.barriers[at.stage].empty.arrive();
  }
  sm90::SyncFirstThreads(consumers);
  stage.WriteOutput(tokens);
}

}  // namespace

void LaunchHorizontal(const Operands& op, const Schedule& schedule, Stream stream) {
  const int size = SizeOf(op.state.dtype);
  const uint32_t rows = op.groups.value() * op.group_rows;
  const uint32_t slot_rows = op.state.strides[0] / op.state.strides[2];
  const Matrix matrix{op.state.data, op.dstate, 1, op.state.dtype};
  const Params params{MakeTensorMap(matrix, int64_t{op.slots - 1} * slot_rows + rows, op.dstate,
                                    {schedule.rows, kStripBytes / size, true}),
                      slot_rows,
                      Tiling(op, schedule.rows),
                      schedule.layout,
                      uint32_t(schedule.stages),
                      schedule.prefetch,
                      op};
  const LaunchShape shape{params.tiling.Blocks(op), schedule.threads + 32, schedule.shared_bytes};
  WithFloatType(op.state.dtype,
                [&]<class State>(State) { Launch<Horizontal<State>>(shape, params, stream); });
}

}  // namespace warpkiln::ssu
