// Mamba-2's rows of any length. 32 lanes take four rows, 128 columns at a time: they load those
// columns, apply all of the sequence's tokens, and store them. Lane 4t + r decodes the inputs of
// row r at token t, and collects its output.
#include "kernels/device/grid.cuh"
#include "kernels/device/quads/words.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/ssu/fragment.cuh"
#include "kernels/ssu/launch.h"

namespace warpkiln::ssu {
namespace {

constexpr int kRows = kStreamedLaneRows;

struct Params {
  Tiling tiling;
  Operands op;
};

template <class State>
__global__ void __launch_bounds__(kMaxThreads, kMinBlocks<State>)
    Streamed(const __grid_constant__ Params params) {
  using Stored = QuadWords<State>;
  const Operands& op = params.op;
  const Tile tile = params.tiling.Locate(op, blockIdx.x);
  const uint32_t lane = threadIdx.x % kMaxLanes, tile_row = threadIdx.x / kMaxLanes * kRows;
  // Idle lanes repeat the last rows and store nothing, so that all lanes can exchange.
  const bool active = tile_row < tile.rows;
  const uint32_t row = tile.first_row + min(tile_row, tile.rows - kRows);
  const Divisor::Result place = op.dim.Divide(row);
  const uint32_t head = place.quotient, first_channel = place.remainder;
  const uint32_t token = min(lane / kRows, op.tokens - 1), channel = first_channel + lane % kRows;
  AwaitPreviousKernel();

  const auto fetch = [](const auto& tensor, auto... indices) {
    return tensor ? FetchFloat(tensor.At(indices...), tensor.dtype) : 0;
  };
  const FetchedIndex source = FetchSource(op, tile.sequence);
  const uint32_t x = fetch(op.x, tile.sequence, token, head, channel);
  const uint32_t z = fetch(op.z, tile.sequence, token, head, channel);
  const uint32_t dt = fetch(op.dt, tile.sequence, token, head), bias = fetch(op.dt_bias, head);
  const uint32_t a = fetch(op.a, head), d = fetch(op.d, head, channel);
  const int slot = SourceSlot(op, source);
  if (slot < 0) return ZeroOutput(op, tile, {0, op.tokens});

  const char* const from = op.state.At(slot, head, first_channel);
  Stored next[kRows] = {};
  const auto fetch_state = [&](uint32_t column) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (!active || column >= op.dstate) continue;
      next[r] = reinterpret_cast<const Stored*>(from + r * op.state.strides[2])[column / 4];
    }
  };
  fetch_state(4 * lane);
  const Step last = FinalStep(op, tile.sequence, slot);
  char* const to = op.state.At(last.slot, head, first_channel);

  float result = 0;
#pragma unroll 1
  for (uint32_t first = 0; first < op.dstate; first += 4 * kMaxLanes) {
    const uint32_t column = first + 4 * lane;
    const bool holds = active && column < op.dstate;
    const auto projection = [&](const Quads<4>& tensor, uint32_t t) {
      return holds ? FetchQuad(tensor, tile.sequence, t, tile.group, column) : Packet{};
    };
    Packet fetched_b = projection(op.b, 0), fetched_c = projection(op.c, 0);
    float state[kRows][4];
#pragma unroll
    for (int r = 0; r < kRows; ++r) ToFloats(FromWords<State>(next[r]), state[r]);
    fetch_state(column + 4 * kMaxLanes);

    float step = DecodeFloat(dt, op.dt.dtype) + DecodeFloat(bias, op.dt_bias.dtype);
    if (op.softplus) step = Softplus(step);
    const float own_decay = Exp2(step * kLog2E * DecodeFloat(a, op.a.dtype));
    const float own_input = step * DecodeFloat(x, op.x.dtype);
#pragma unroll 1
    for (uint32_t t = 0; t < op.tokens; ++t) {
      const Quad b = DecodeQuad(op.b, fetched_b), c = DecodeQuad(op.c, fetched_c);
      if (t + 1 < op.tokens)
        fetched_b = projection(op.b, t + 1), fetched_c = projection(op.c, t + 1);
      const float decay = FromLane(own_decay, kRows * t, kMaxLanes);
      Vector<float, kRows> sums = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float input = FromLane(own_input, kRows * t + r, kMaxLanes);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          state[r][i] = fmaf(input, b.values[i], state[r][i] * decay);
          sums.values[r] = fmaf(state[r][i], c.values[i], sums.values[r]);
        }
        if (!holds) sums.values[r] = 0;
      }
      float sum = TradeSums(sums, lane);
#pragma unroll
      for (int mask = kRows; mask < kMaxLanes; mask *= 2) sum += ExchangeLanes(sum, mask);
      if (t == token) result += sum;
    }

    if (!holds || last.slot < 0) continue;
    WithStochastic<State>(bool(op.seed), [&](auto noisy) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        Quad stored;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const uint32_t noise = Noise(Absorb(last.key, row + r), column + i);
          stored.values[i] = noisy ? RoundStochastically<State>(state[r][i], noise) : state[r][i];
        }
        reinterpret_cast<Stored*>(to + r * op.state.strides[2])[column / 4] =
            ToWords<State>(stored);
      }
    });
  }

  if (!active || lane / kRows >= op.tokens) return;
  if (op.d) result = fmaf(DecodeFloat(d, op.d.dtype), DecodeFloat(x, op.x.dtype), result);
  if (op.z) result *= Silu(DecodeFloat(z, op.z.dtype));
  StoreFloat(op.out.At(tile.sequence, token, head, channel), op.out.dtype, 0, result);
}

}  // namespace

void LaunchStreamed(const Operands& op, const Schedule& schedule, Stream stream) {
  const Params params{Tiling(op, schedule.rows), op};
  WithFloatType(op.state.dtype, [&]<class State>(State) {
    Launch<Streamed<State>>({params.tiling.Blocks(op), schedule.threads}, params, stream);
  });
}

}  // namespace warpkiln::ssu
