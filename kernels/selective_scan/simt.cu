// The recurrence itself, in float32, for any dtypes and strides and on any GPU. A thread keeps a
// few columns of one row of the state. The CTA decodes a few tokens at a time into shared memory,
// and loads the next ones while it works through them.
#include "kernels/device/grid.cuh"
#include "kernels/selective_scan/piece.cuh"

namespace warpkiln::selective_scan {
namespace {

using Quad = Vector<float, 4>;

constexpr int kThreads = SimtLayout::kThreads;
constexpr int kMaxTokens = 16, kMaxRows = kThreads / 4;
constexpr int kRowItems = kMaxTokens * kMaxRows / kThreads;

struct Params {
  ssu::Tiling tiling;
  int lane_bits, token_bits;
  Pass pass;
  Operands op;
};

struct alignas(8) Term {
  float step, input;  // dt' and dt' * x
};

// The values of B, or of C, that a thread decodes at a time.
template <int kColumns>
constexpr int kColumnItems = kColumns / 2;

// Rows are padded, since neighbouring threads may decode neighbouring tokens.
template <int kColumns>
struct Stage {
  static constexpr int kValues = kColumnItems<kColumns> * kThreads + 4 * kMaxTokens;
  alignas(16) float b[kValues], c[kValues];
  alignas(16) float sums[kMaxTokens][kThreads + 4];
  Term terms[kMaxTokens][kMaxRows + 1];
};

// One of the values that a stage holds for each token.
struct Item {
  uint32_t token, place;
};

// Neighbouring threads take neighbouring addresses, whether those are tokens or places.
__device__ __forceinline__ Item ItemOf(int i, const Strided<4>& tensor, int token_bits,
                                       int place_bits) {
  const uint32_t index = i * kThreads + threadIdx.x;
  if (tensor.strides[1] < tensor.strides[3]) {
    return {index & ((1 << token_bits) - 1), index >> token_bits};
  }
  return {index >> place_bits, index & ((1 << place_bits) - 1)};
}

template <int kColumns, bool kDecayPerHead>
__global__ void __launch_bounds__(kThreads, 1) Recurrence(const __grid_constant__ Params params) {
  constexpr int kItems = kColumnItems<kColumns>;
  Stage<kColumns>& stage = *DynamicShared<Stage<kColumns>>();
  const Operands& op = params.op;
  const ssu::Tile tile = params.tiling.Locate(op, blockIdx.x);
  const int lane_bits = params.lane_bits, token_bits = params.token_bits;
  const int row_bits = 8 - lane_bits, column_bits = lane_bits + (kColumns == 4 ? 2 : 4);
  const uint32_t stage_tokens = 1 << token_bits, token_values = (1 << column_bits) + 4;
  AwaitPreviousKernel();
  const Piece piece(op, tile, params.pass);
  if (piece.is_idle) return;

  // This thread's part of the state. Neighbouring lanes hold neighbouring quads.
  const uint32_t lane = threadIdx.x & ((1 << lane_bits) - 1), tile_row = threadIdx.x >> lane_bits;
  const uint32_t row = tile.first_row + tile_row;
  const Divisor::Result place = op.dim.Divide(row);
  const uint32_t head = place.quotient, channel = place.remainder;
  const auto column = [&](int i) { return ((i / 4 << lane_bits) + lane) * 4 + i % 4; };
  const auto holds = [&](int i) { return tile_row < tile.rows && column(i) < op.dstate; };
  constexpr int kRates = kDecayPerHead ? 1 : kColumns;
  float state[kColumns], rates[kRates];
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    if (i < kRates) rates[i] = kLog2E * LoadOrZero(op.a, holds(i), head, channel, column(i));
    state[i] = LoadOrZero(op.state, holds(i) && piece.initial_slot >= 0, piece.initial_slot, head,
                          channel, column(i));
  }
  if (params.pass.second && holds(0)) {
#pragma unroll 1
    for (uint32_t earlier = 0; earlier < piece.index; ++earlier) {
      const float steps = piece.DecayOf(earlier, row);
      const float* const added = piece.StateOf(earlier, row);
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        // An empty piece has no decay, even at an infinite rate.
        const float decay = earlier == 0 || steps == 0 ? 1.f : Exp2(steps * rates[i % kRates]);
        if (holds(i)) state[i] = fmaf(state[i], decay, added[column(i)]);
      }
    }
  }
  const auto store = [&](int slot) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      if (!holds(i)) continue;
      StoreFloat(op.state.At(slot, head, channel, column(i)), op.state.dtype, 0, state[i]);
    }
  };

  // The rows whose inputs this thread decodes, and whose outputs it writes.
  Item items[kRowItems];
  uint32_t heads[kRowItems], channels[kRowItems];
  float biases[kRowItems], skip_weights[kRowItems];
#pragma unroll
  for (int i = 0; i < kRowItems; ++i) {
    items[i] = ItemOf(i, op.x, token_bits, row_bits);
    const bool exists = items[i].place < tile.rows;
    if (!exists) items[i].token = kMaxTokens;
    const Divisor::Result at = op.dim.Divide(tile.first_row + items[i].place);
    heads[i] = at.quotient, channels[i] = at.remainder;
    biases[i] = LoadOrZero(op.dt_bias, exists, heads[i], channels[i]);
    skip_weights[i] = LoadOrZero(op.d, exists, heads[i], channels[i]);
  }

  uint32_t x[kRowItems], dt[kRowItems], z[kRowItems], b[kItems], c[kItems];
  const auto fetch = [&](uint32_t done) {
    const uint32_t first = piece.tokens.first + done;
    const uint32_t count = min(stage_tokens, piece.tokens.count - done);
#pragma unroll
    for (int i = 0; i < kRowItems; ++i) {
      const auto of = [&](const Strided<4>& tensor, bool wanted) {
        return FetchOrZero(tensor, wanted && items[i].token < count, tile.sequence,
                           first + items[i].token, heads[i], channels[i]);
      };
      x[i] = of(op.x, true), dt[i] = of(op.dt, true), z[i] = of(op.z, piece.has_outputs);
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const Item item = ItemOf(i, op.b, token_bits, column_bits);
      const auto of = [&](const Strided<4>& tensor, bool wanted) {
        return FetchOrZero(tensor, wanted && item.token < count && item.place < op.dstate,
                           tile.sequence, first + item.token, tile.group, item.place);
      };
      b[i] = of(op.b, true), c[i] = of(op.c, piece.has_outputs);
    }
  };

  float steps = 0;
  fetch(0);
#pragma unroll 1
  for (uint32_t done = 0; done < piece.tokens.count;) {
    const uint32_t count = min(stage_tokens, piece.tokens.count - done);
    float skips[kRowItems], gates[kRowItems];
#pragma unroll
    for (int i = 0; i < kRowItems; ++i) {
      const float input = DecodeFloat(x[i], op.x.dtype);
      const float step = TimeStep(op, DecodeFloat(dt[i], op.dt.dtype) + biases[i]);
      skips[i] = op.d ? skip_weights[i] * input : 0.f;
      gates[i] = op.z ? Silu(DecodeFloat(z[i], op.z.dtype)) : 1.f;
      if (items[i].token < count)
        stage.terms[items[i].token][items[i].place] = {step, step * input};
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const Item item = ItemOf(i, op.b, token_bits, column_bits);
      if (item.token >= count || item.place >> column_bits) continue;
      stage.b[item.token * token_values + item.place] = DecodeFloat(b[i], op.b.dtype);
      stage.c[item.token * token_values + item.place] = DecodeFloat(c[i], op.c.dtype);
    }
    __syncthreads();
    fetch(done + count);

    const auto advance = [&](auto has_outputs) {
      float stage_steps = 0;  // Summed apart, so that long pieces round less.
#pragma unroll(kColumns == 4 ? 4 : 1)
      for (uint32_t t = 0; t < count; ++t) {
        const Term term = stage.terms[t][tile_row];
        const float head_decay = Exp2(term.step * rates[0]);
        float sum = 0;
#pragma unroll
        for (int q = 0; q < kColumns; q += 4) {
          const Quad bs = *reinterpret_cast<Quad*>(&stage.b[t * token_values + column(q)]);
          const Quad cs = *reinterpret_cast<Quad*>(&stage.c[t * token_values + column(q)]);
#pragma unroll
          for (int i = q; i < q + 4; ++i) {
            const float decay = i % kRates ? Exp2(term.step * rates[i % kRates]) : head_decay;
            state[i] = fmaf(term.input, bs.values[i - q], state[i] * decay);
            sum = fmaf(state[i], cs.values[i - q], sum);
          }
        }
        if (has_outputs) stage.sums[t][threadIdx.x] = sum;
        stage_steps += term.step;
      }
      if (!has_outputs) steps += stage_steps;
    };
    if (tile_row < tile.rows) {
      piece.has_outputs ? advance(std::true_type{}) : advance(std::false_type{});
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kRowItems; ++i) {
      if (!piece.has_outputs || items[i].token >= count) continue;
      const float* const sums = &stage.sums[items[i].token][items[i].place << lane_bits];
      float sum = 0;
#pragma unroll 1
      for (int l = 0; l < 1 << lane_bits; l += 4) {
        const Quad quad = *reinterpret_cast<const Quad*>(sums + l);
        sum += (quad.values[0] + quad.values[1]) + (quad.values[2] + quad.values[3]);
      }
      const uint32_t token = piece.tokens.first + done + items[i].token;
      StoreFloat(op.out.At(tile.sequence, token, heads[i], channels[i]), op.out.dtype, 0,
                 (sum + skips[i]) * gates[i]);
    }
    done += count;
    if (const int slot = piece.ChunkSlot(done); slot >= 0) store(slot);
  }

  if (piece.final_slot >= 0) store(piece.final_slot);
  if (!piece.feeds_second_pass || !holds(0)) return;
  if (lane == 0) piece.DecayOf(piece.index, row) = steps;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    if (holds(i)) piece.StateOf(piece.index, row)[column(i)] = state[i];
  }
}

template <int kColumns, bool kDecayPerHead>
void LaunchWith(const Operands& op, const Schedule& schedule, Stream stream) {
  const SimtLayout layout(op.dstate);
  const int fitting = kColumnItems<kColumns> * kThreads / (kColumns << layout.lane_bits);
  const int token_bits = std::countr_zero(unsigned(std::min(fitting, kMaxTokens)));
  const Params params{ssu::Tiling(op, layout.rows()), layout.lane_bits, token_bits, {}, op};
  LaunchPasses<Recurrence<kColumns, kDecayPerHead>>(
      {params.tiling.Blocks(op), kThreads, sizeof(Stage<kColumns>)}, params, schedule.splits,
      stream);
}

}  // namespace

void LaunchSimt(const Operands& op, const Schedule& schedule, Stream stream) {
  if (SimtLayout(op.dstate).columns == SimtLayout::kNarrow) {
    return LaunchWith<SimtLayout::kNarrow, false>(op, schedule, stream);
  }
  (op.decay_per_head ? LaunchWith<SimtLayout::kWide, true>
                     : LaunchWith<SimtLayout::kWide, false>)(op, schedule, stream);
}

}  // namespace warpkiln::selective_scan
