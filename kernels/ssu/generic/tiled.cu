// The state goes straight from global memory to registers, stays there for all of a sequence's
// tokens, and goes straight back. Every mode of the op runs here.
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/ssu/fragment.cuh"
#include "kernels/ssu/launch.h"

namespace warpkiln::ssu {
namespace {

struct Params {
  Tiling tiling;
  StageLayout layout;
  bool prefetch;
  Operands op;
};

// This thread's values of A, for models whose decay is not one number for a head.
template <int kRows>
struct Rates {
  Packet fetched[kRows][2];
  Quad quads[kRows][2];

  // The rows are all in one head.
  template <class Part>
  __device__ void Fetch(const Operands& op, const Part& part, uint32_t row) {
    const auto [head, channel] = op.dim.Divide(row);
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      fetched[i / 2][i % 2] = FetchQuad(op.a, head, channel + i / 2, part.Column(i % 2 * 4));
    }
  }

  __device__ void Decode(const Operands& op) {
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i)
      quads[i / 2][i % 2] = DecodeQuad(op.a, fetched[i / 2][i % 2]);
  }
};

// As kMinBlocks. On sm_80, ptxas also spills in the form with all modes.
template <class State, bool kAllModes>
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr int kMinTiledBlocks = kAllModes ? 2 : kMinBlocks<State>;
#else
constexpr int kMinTiledBlocks = kMinBlocks<State>;
#endif

// Without kAllModes, all tokens fit the stage at once, and only the final state is stored. That is
// plain decoding, which then needs far fewer registers. Both forms give the same bits.
template <class State, int kRows, bool kDecayPerHead, bool kAllModes>
__global__ void __launch_bounds__(kMaxThreads, (kMinTiledBlocks<State, kAllModes>))
    Tiled(const __grid_constant__ Params params) {
  using Part = Fragment<State, kRows>;
  const Operands& op = params.op;
  const StageLayout& layout = params.layout;
  const Tile tile = params.tiling.Locate(op, blockIdx.x);
  Part part(threadIdx.x, layout.lane_bits, op.dstate, tile.rows);
  const uint32_t row = tile.first_row + part.row;
  const typename Part::template Stage<kDecayPerHead> stage(op, layout, tile, DynamicShared<char>(),
                                                           blockDim.x);

  const int guess = SourceSlot(op, GuessSource(op, tile.sequence));
  if (params.prefetch && threadIdx.x == 0) PrefetchState(op, tile, guess);
  if (params.prefetch) TouchParameters(params);
  AwaitPreviousKernel();

  // A small batch is bound by latency, so every load starts before any is used.
  typename Part::Fetched initial;
  Rates<kRows> rates;
  if (part.active && guess >= 0) initial = part.Fetch(InState(op, guess, row));
  if (part.active && !kDecayPerHead) rates.Fetch(op, part, row);
  const FetchedIndex source = FetchSource(op, tile.sequence);
  const Tokens sequence = kAllModes ? ClaimTokens(op, tile) : Tokens{0, op.tokens};
  Tokens tokens{sequence.first, min(sequence.count, uint32_t(layout.tokens))};
  stage.Load(tokens);

  const int slot = kAllModes ? TreeSourceSlot(op, tile.sequence, source) : SourceSlot(op, source);
  if (slot < 0 || sequence.count == 0) return ZeroOutput(op, tile, sequence);
  if (part.active && slot != guess) initial = part.Fetch(InState(op, slot, row));

  const auto decode = [&] {
    part.Decode(initial);
    if (!kDecayPerHead) rates.Decode(op);
  };
  const auto advance = [&](const StagedToken& token) {
    VectorAt<kRows>(token.sums(part.lane) + part.row) =
        part.Advance(token, part.row, [&](float decay, int r, int i) {
          return kDecayPerHead ? decay : Exp2(decay * rates.quads[r][i / 4].values[i % 4]);
        });
  };

  if constexpr (!kAllModes) {
    const Step last = FinalStep(op, tile.sequence, slot);
    __syncthreads();
    if (part.active) {
      decode();
#pragma unroll 1
      for (uint32_t t = 0; t < tokens.count; ++t) advance(stage[t]);
    }
    if (last.slot >= 0) part.Store(InState(op, last.slot, row), row, bool(op.seed), last.key);
    __syncthreads();
    stage.WriteOutput(tokens);
  } else {
    if (part.active) decode();
    for (uint32_t done = 0;;) {
      stage.PlanSteps(tokens, sequence, slot);
      __syncthreads();
#pragma unroll 1
      for (uint32_t t = 0; t < tokens.count; ++t, ++done) {
        const Step step = stage[t].step();
        if (part.active) {
          if (step.parent >= 0)
            part.Decode(part.Fetch(InHistory(op, step.entry, step.parent, row)));
          advance(stage[t]);
        }
        // A loop, so that there is one copy of the code that rounds and stores.
#pragma unroll 1
        for (int to_slot = step.entry < 0; to_slot <= (step.slot >= 0); ++to_slot) {
          part.Store(to_slot ? InState(op, step.slot, row) : InHistory(op, step.entry, done, row),
                     row, bool(op.seed), step.key);
        }
      }
      __syncthreads();
      stage.WriteOutput(tokens);
      if (done == sequence.count) return;

      tokens = {sequence.first + done, min(sequence.count - done, uint32_t(layout.tokens))};
      __syncthreads();
      stage.Load(tokens);
    }
  }
}

template <int kRows, bool kDecayPerHead, bool kAllModes>
void LaunchWith(const Operands& op, const Schedule& schedule, Stream stream) {
  const Params params{Tiling(op, schedule.rows), schedule.layout, schedule.prefetch, op};
  const LaunchShape shape{params.tiling.Blocks(op), schedule.threads, schedule.shared_bytes};
  const auto launch = [&]<class State>(State) {
    Launch<Tiled<State, kRows, kDecayPerHead, kAllModes>>(shape, params, stream);
  };
  op.state.dtype == DType::kInt16 ? launch(int16_t{}) : WithFloatType(op.state.dtype, launch);
}

}  // namespace

void LaunchTiled(const Operands& op, const Schedule& schedule, Stream stream) {
  if (!op.decay_per_head) return LaunchWith<2, false, true>(op, schedule, stream);
  if (schedule.all_modes) {
    return (schedule.thread_rows == 2 ? LaunchWith<2, true, true>
                                      : LaunchWith<4, true, true>)(op, schedule, stream);
  }
  (schedule.thread_rows == 2 ? LaunchWith<2, true, false>
                             : LaunchWith<4, true, false>)(op, schedule, stream);
}

}  // namespace warpkiln::ssu
