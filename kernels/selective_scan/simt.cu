// The recurrence itself, in float32, for any dtypes and strides and on any GPU. A thread keeps a
// few columns of one row of the state. The CTA decodes a few tokens at a time into shared memory,
// and loads the next ones while it works through them.
#include "kernels/device/grid.cuh"
#include "kernels/selective_scan/piece.cuh"
#include "kernels/ssu/quad.cuh"

namespace warpkiln::selective_scan {
namespace {

using ssu::Quad;

constexpr int kThreads = SimtLayout::kThreads;
constexpr int kMaxTokens = 16, kMaxRows = kThreads / 4;

struct Params {
  ssu::Tiling tiling;
  int lane_bits, token_bits;
  ssu::Quads<4> state;  // It counts as packed only if its rows are whole quads.
  Pass pass;
  Operands op;
};

struct alignas(8) Term {
  float step, input;  // dt' and dt' * x
};

// The values of B, or of C, that a thread decodes at a time.
template <int kColumns>
constexpr int kColumnItems = std::min(kColumns / 2, 8);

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

// Where a thread's items lie in a tensor, for the tokens of one stage after another.
template <int kCount>
struct Cursor {
  template <class Wanted>
  __device__ void Fetch(const Strided<4>& tensor, Wanted wanted) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) fetched[i] = 0;
    if (!tensor) return;
    const auto fetch_as = [&](DType dtype) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (wanted(i)) fetched[i] = FetchFloat(addresses[i], dtype);
      }
    };
    tensor.dtype == DType::kFloat32 ? fetch_as(DType::kFloat32) : fetch_as(DType::kBFloat16);
  }
  __device__ void Advance(const Strided<4>& tensor, uint32_t tokens) {
#pragma unroll
    for (char*& address : addresses) address += tokens * tensor.strides[1];
  }

  char* addresses[kCount];
  uint32_t fetched[kCount];
};

template <int kColumns, bool kDecayPerHead>
__global__ void __launch_bounds__(kThreads, 1) Recurrence(const __grid_constant__ Params params) {
  constexpr int kItems = kColumnItems<kColumns>;
  // Long rows leave a stage room for at most half as many tokens.
  constexpr int kRowItems =
      kMaxTokens * kMaxRows / kThreads / (kColumns > SimtLayout::kWide ? 2 : 1);
  Stage<kColumns>& stage = *DynamicShared<Stage<kColumns>>();
  const Operands& op = params.op;
  const ssu::Tile tile = params.tiling.Locate(op, blockIdx.x);
  const int lane_bits = params.lane_bits, token_bits = params.token_bits;
  const int row_bits = 8 - lane_bits,
            column_bits = lane_bits + std::countr_zero(unsigned{kColumns});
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
  for (int i = 0; i < kRates; ++i) {
    rates[i] = kLog2E * LoadOrZero(op.a, holds(i), head, channel, column(i));
  }
  const auto is_given = [&](int i) { return holds(i) && piece.initial_slot >= 0; };
  if (params.state.packed) {
    Packet quads[kColumns / 4] = {};
#pragma unroll
    for (int i = 0; i < kColumns; i += 4) {
      if (is_given(i))
        quads[i / 4] = FetchQuad(params.state, piece.initial_slot, head, channel, column(i));
    }
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      state[i] = DecodeQuad(params.state, quads[i / 4]).values[i % 4];
  } else {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      state[i] = LoadOrZero(op.state, is_given(i), piece.initial_slot, head, channel, column(i));
    }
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
    if (params.state.packed) {
#pragma unroll
      for (int i = 0; i < kColumns; i += 4) {
        const Quad quad{{state[i], state[i + 1], state[i + 2], state[i + 3]}};
        if (holds(i)) StoreQuad(params.state, quad, slot, head, channel, column(i));
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      if (!holds(i)) continue;
      StoreFloat(op.state.At(slot, head, channel, column(i)), op.state.dtype, 0, state[i]);
    }
  };

  // The rows whose inputs this thread decodes, and whose outputs it writes. Uniform conditions stay
  // outside the loops over items, so that the items' latencies overlap.
  Item items[kRowItems], projections[kItems];
  Cursor<kRowItems> x, dt, z, out;
  Cursor<kItems> b, c;
  float biases[kRowItems], skip_weights[kRowItems];
#pragma unroll
  for (int i = 0; i < kRowItems; ++i) {
    items[i] = ItemOf(i, op.x, token_bits, row_bits);
    const bool exists = items[i].place < tile.rows;
    if (!exists) items[i] = {kMaxTokens, 0};
    const Divisor::Result at = op.dim.Divide(tile.first_row + items[i].place);
    const auto in = [&](const Strided<4>& tensor) {
      return tensor.At(tile.sequence, piece.tokens.first + items[i].token, at.quotient,
                       at.remainder);
    };
    x.addresses[i] = in(op.x), dt.addresses[i] = in(op.dt);
    z.addresses[i] = in(op.z), out.addresses[i] = in(op.out);
    biases[i] = LoadOrZero(op.dt_bias, exists, at.quotient, at.remainder);
    skip_weights[i] = LoadOrZero(op.d, exists, at.quotient, at.remainder);
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    Item& item = projections[i] = ItemOf(i, op.b, token_bits, column_bits);
    if (item.place >> column_bits) item.token = kMaxTokens;
    const uint32_t token = piece.tokens.first + item.token;
    b.addresses[i] = op.b.At(tile.sequence, token, tile.group, item.place);
    c.addresses[i] = op.c.At(tile.sequence, token, tile.group, item.place);
  }

  const auto fetch = [&](uint32_t done) {
    const uint32_t count = min(stage_tokens, piece.tokens.count - done);
    const auto of_row = [&](int i) { return items[i].token < count; };
    const auto of_column = [&](int i) {
      return projections[i].token < count && projections[i].place < op.dstate;
    };
    x.Fetch(op.x, of_row), dt.Fetch(op.dt, of_row), z.Fetch(op.z, of_row);
    b.Fetch(op.b, of_column), c.Fetch(op.c, of_column);
    x.Advance(op.x, count), dt.Advance(op.dt, count), z.Advance(op.z, count);
    b.Advance(op.b, count), c.Advance(op.c, count);
  };

  // All of these tokens' loads come before the first store, which would hold them up.
  const auto advance = [&]<int kTokens>(uint32_t first, float& steps) {
    float sums[kTokens] = {};
#pragma unroll
    for (int k = 0; k < kTokens; ++k) {
      const uint32_t t = first + k;
      const Term term = stage.terms[t][tile_row];
      const float head_decay = Exp2(term.step * rates[0]);
#pragma unroll
      for (int q = 0; q < kColumns; q += 4) {
        const Quad bs = *reinterpret_cast<Quad*>(&stage.b[t * token_values + column(q)]);
        const Quad cs = *reinterpret_cast<Quad*>(&stage.c[t * token_values + column(q)]);
#pragma unroll
        for (int i = q; i < q + 4; ++i) {
          const float decay = i % kRates ? Exp2(term.step * rates[i % kRates]) : head_decay;
          state[i] = fmaf(term.input, bs.values[i - q], state[i] * decay);
          sums[k] = fmaf(state[i], cs.values[i - q], sums[k]);
        }
      }
      steps += term.step;
    }
#pragma unroll
    for (int k = 0; k < kTokens; ++k) stage.sums[first + k][threadIdx.x] = sums[k];
  };

  float steps = 0;
  fetch(0);
#pragma unroll 1
  for (uint32_t done = 0; done < piece.tokens.count;) {
    const uint32_t count = min(stage_tokens, piece.tokens.count - done);
    float results[kRowItems], gates[kRowItems];
    const auto decode = [&](bool softplus) {
#pragma unroll
      for (int i = 0; i < kRowItems; ++i) {
        const float input = DecodeFloat(x.fetched[i], op.x.dtype);
        const float biased = DecodeFloat(dt.fetched[i], op.dt.dtype) + biases[i];
        const float step = Limited(op, softplus ? Softplus(biased) : biased);
        results[i] = op.d ? skip_weights[i] * input : 0.f;
        gates[i] = Silu(DecodeFloat(z.fetched[i], op.z.dtype));
        if (items[i].token < count)
          stage.terms[items[i].token][items[i].place] = {step, step * input};
      }
    };
    op.softplus ? decode(true) : decode(false);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const Item item = projections[i];
      if (item.token >= count) continue;
      stage.b[item.token * token_values + item.place] = DecodeFloat(b.fetched[i], op.b.dtype);
      stage.c[item.token * token_values + item.place] = DecodeFloat(c.fetched[i], op.c.dtype);
    }
    __syncthreads();
    fetch(done + count);

    if (tile_row < tile.rows) {
      constexpr int kRun = kColumns == 4 ? 8 : 1;
      float stage_steps = 0;  // Summed apart, so that long pieces round less.
      uint32_t t = 0;
#pragma unroll 1
      for (; t + kRun <= count; t += kRun) advance.template operator()<kRun>(t, stage_steps);
#pragma unroll 1
      for (; kRun > 1 && t < count; ++t) advance.template operator()<1>(t, stage_steps);
      steps += stage_steps;
    }
    __syncthreads();
    done += count;
    if (!piece.has_outputs) continue;

#pragma unroll 1
    for (int l = 0; l < 1 << lane_bits; l += 4) {
#pragma unroll
      for (int i = 0; i < kRowItems; ++i) {
        if (items[i].token >= count) continue;
        const Quad quad = *reinterpret_cast<const Quad*>(
            &stage.sums[items[i].token][(items[i].place << lane_bits) + l]);
        results[i] += (quad.values[0] + quad.values[1]) + (quad.values[2] + quad.values[3]);
      }
    }
    WithFloatType(op.out.dtype, [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kRowItems; ++i) {
        const T result = T(op.z ? results[i] * gates[i] : results[i]);
        if (items[i].token < count) *reinterpret_cast<T*>(out.addresses[i]) = result;
      }
    });
    out.Advance(op.out, count);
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
  const SimtLayout layout(op.dstate, kColumns);
  const int fitting = kColumnItems<kColumns> * kThreads / (kColumns << layout.lane_bits);
  const int token_bits = std::countr_zero(unsigned(std::min(fitting, kMaxTokens)));
  Params params{ssu::Tiling(op, layout.rows()), layout.lane_bits, token_bits, op.state, {}, op};
  params.state.packed &= op.dstate % 4 == 0;
  LaunchPasses<Recurrence<kColumns, kDecayPerHead>>(
      {params.tiling.Blocks(op), kThreads, sizeof(Stage<kColumns>)}, params, schedule.splits,
      stream);
}

template <bool kDecayPerHead>
void LaunchFor(const Operands& op, const Schedule& schedule, Stream stream) {
  const SimtLayout usual(op.dstate, SimtLayout::UsualColumns(op.dstate));
  (usual.columns == SimtLayout::kNarrow ? LaunchWith<SimtLayout::kNarrow, false>
   : usual.rows() == schedule.rows
       ? LaunchWith<SimtLayout::kWide, kDecayPerHead>
       : LaunchWith<SimtLayout::MostColumns(kDecayPerHead), kDecayPerHead>)(op, schedule, stream);
}

}  // namespace

void LaunchSimt(const Operands& op, const Schedule& schedule, Stream stream) {
  (op.decay_per_head ? LaunchFor<true> : LaunchFor<false>)(op, schedule, stream);
}

}  // namespace warpkiln::selective_scan
