// The shortest way from the previous kernel's end to the stores: no shared memory, no barrier, and
// every address ready beforehand. Each thread decodes its own B and C, and the inputs of one of
// its rows. That repeats work which the other kernels share, so it suits one token, and short rows
// like Mamba-1's, where there is little to share.
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/ssu/fragment.cuh"
#include "kernels/ssu/launch.h"

namespace warpkiln::ssu {
namespace {

struct Params {
  Tiling tiling;
  int lane_bits;
  bool prefetch;
  Operands op;
};

// One token's inputs for one thread, not yet decoded.
template <class Input>
struct FetchedToken {
  Input x, dt, z;
  Pairs b[2], c[2];

  __device__ Projections DecodeProjections() const {
    Projections projections;
    Unpack<Input>({{b[0].values[0], b[0].values[1], b[1].values[0], b[1].values[1]}}, 1.f,
                  projections.b);
    Unpack<Input>({{c[0].values[0], c[0].values[1], c[1].values[0], c[1].values[1]}}, 1.f,
                  projections.c);
    return projections;
  }
};

// Where they are.
template <class Input>
struct Cursor {
  const char *x, *dt, *z, *b, *c;
  uint32_t second_quad;  // In bytes from the first. 0 if a thread has only one.

  __device__ FetchedToken<Input> Fetch(const Operands& op) const {
    const auto one = [](const char* address) { return *reinterpret_cast<const Input*>(address); };
    const auto four = [](const char* address) { return *reinterpret_cast<const Pairs*>(address); };
    return {one(x),
            one(dt),
            op.z ? one(z) : Input{},
            {four(b), four(b + second_quad)},
            {four(c), four(c + second_quad)}};
  }

  __device__ void Advance(const Operands& op) {
    x += op.x.strides[1];
    dt += op.dt.strides[1];
    z += op.z.strides[1];
    b += op.b.strides[1];
    c += op.c.strides[1];
  }
};

// With kOneToken there is no loop, and nothing is held for a next token.
template <class State, class Input, bool kDecayPerHead, bool kOneToken>
__global__ void __launch_bounds__(kMaxThreads, kMinBlocks<State>)
    Direct(const __grid_constant__ Params params) {
  constexpr DirectPart kPart(kDecayPerHead, sizeof(State));
  constexpr int kRows = kPart.rows, kQuads = kPart.columns / 4;
  const Operands& op = params.op;
  const Tile tile = params.tiling.Locate(op, blockIdx.x);
  const FetchedIndex guessed_source = GuessSource(op, tile.sequence);
  Fragment<State, kRows, kPart.columns> part(threadIdx.x, params.lane_bits, op.dstate, tile.rows);
  // Idle threads repeat the last rows and store nothing, so that all lanes can exchange.
  const uint32_t row = tile.first_row + min(part.row, tile.rows - kRows);
  const auto [head, first_channel] = op.dim.Divide(row);
  const uint32_t channel = first_channel + part.lane % kRows;  // The row whose inputs it decodes.
  const uint32_t step_channel = kDecayPerHead ? 0 : channel;

  const uint32_t first_quad = sizeof(Input) * part.Column(0);
  Cursor<Input> cursor{Early(op.x.At(tile.sequence, 0, head, channel)),
                       Early(op.dt.At(tile.sequence, 0, head, step_channel)),
                       Early(op.z.At(tile.sequence, 0, head, channel)),
                       Early(op.b.At(tile.sequence, 0, tile.group) + first_quad),
                       Early(op.c.At(tile.sequence, 0, tile.group) + first_quad),
                       uint32_t(sizeof(Input)) * part.Column(4 * kQuads - 4) - first_quad};
  char* out = Early(op.out.At(tile.sequence, 0, head, channel));
  const char* const source_address = Early(op.source.At(tile.sequence));
  const char* const d_address = Early(op.d.At(head, channel));
  const char* const bias_address = Early(op.dt_bias.At(head, step_channel));
  const char* const a_address = Early(op.a.At(head, kDecayPerHead ? 0 : first_channel));
  int slot = SourceSlot(op, guessed_source);
  RowAddress rows{Early(op.state.At(slot, 0, row)), op.state.strides[2]};
  if (params.prefetch && threadIdx.x == 0) PrefetchState(op, tile, slot);
  if (params.prefetch) TouchParameters(params);
  AwaitPreviousKernel();

  typename decltype(part)::Fetched initial;
  if (slot >= 0) initial = part.Fetch(rows);
  const FetchedIndex source =
      op.source ? FetchIndex(source_address, op.source.dtype) : guessed_source;
  FetchedToken<Input> next = cursor.Fetch(op);
  const uint32_t fetched_d = op.d ? FetchFloat(d_address, op.d.dtype) : 0;
  const uint32_t fetched_bias = op.dt_bias ? FetchFloat(bias_address, op.dt_bias.dtype) : 0;
  const float head_rate = kDecayPerHead ? *reinterpret_cast<const float*>(a_address) : 0;
  Quad rates[kRows][kQuads];
#pragma unroll
  for (int i = 0; !kDecayPerHead && i < kQuads * kRows; ++i) {
    rates[i / kQuads][i % kQuads] = *reinterpret_cast<const Quad*>(
        a_address + i / kQuads * op.a.strides[1] + sizeof(float) * part.Column(i % kQuads * 4));
  }

  if (slot < 0 || source.low != guessed_source.low || source.high != 0) [[unlikely]] {
    slot = SourceSlot(op, source);
    if (slot < 0) return ZeroOutput(op, tile, {0, op.tokens});
    rows = InState(op, slot, row);
    initial = part.Fetch(rows);
  }
  part.Decode(initial);
  const float d = DecodeFloat(fetched_d, op.d.dtype);
  const float bias = DecodeFloat(fetched_bias, op.dt_bias.dtype);

  const uint32_t tokens = kOneToken ? 1 : op.tokens;
#pragma unroll 1
  for (uint32_t t = 0; t < tokens; ++t, out += op.out.strides[1]) {
    const float x = next.x, z = next.z, dt = float(next.dt) + bias;
    const Projections projections = next.DecodeProjections();
    if (t + 1 < tokens) {
      cursor.Advance(op);
      next = cursor.Fetch(op);
    }

    const float step = op.softplus ? Softplus(dt) : dt;
    Vector<float, kRows> inputs, decays;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      inputs.values[r] =
          kDecayPerHead ? step * FromLane(x, r, kRows) : FromLane(step * x, r, kRows);
      decays.values[r] =
          kDecayPerHead ? Exp2(step * kLog2E * head_rate) : FromLane(step * kLog2E, r, kRows);
    }
    const auto sums = part.Advance(projections, inputs, [&](int r, int i) {
      const float decay = decays.values[r];
      return kDecayPerHead ? decay : Exp2(decay * rates[r][i / 4].values[i % 4]);
    });

    float sum = TradeSums(sums, part.lane);
#pragma unroll
    for (int bit = kRows / 2; bit < 5; ++bit) {
      if (bit < params.lane_bits) sum += ExchangeLanes(sum, 1 << bit);
    }
    if (op.d) sum = fmaf(d, x, sum);
    if (op.z) sum *= Silu(z);
    if (part.active && part.lane < kRows) StoreFloat(out, op.out.dtype, 0, sum);
  }

  const Step last = FinalStep(op, tile.sequence, slot);
  if (last.slot < 0) return;
  if (last.slot != slot) rows = InState(op, last.slot, row);
  part.Store(rows, row, bool(op.seed), last.key);
}

template <bool kDecayPerHead, bool kOneToken>
void LaunchWith(const Operands& op, const Schedule& schedule, Stream stream) {
  const DirectPart part(kDecayPerHead, SizeOf(op.state.dtype));
  const Params params{Tiling(op, schedule.rows), std::countr_zero(op.dstate / part.columns),
                      schedule.prefetch, op};
  const LaunchShape shape{params.tiling.Blocks(op), schedule.threads};
  const auto launch = [&]<class State, class Input>(State, Input) {
    Launch<Direct<State, Input, kDecayPerHead, kOneToken>>(shape, params, stream);
  };
  const auto with_input = [&](auto input) {
    op.state.dtype == DType::kFloat32 ? launch(float{}, input) : launch(input, input);
  };
  op.x.dtype == DType::kBFloat16 ? with_input(__nv_bfloat16{}) : with_input(__half{});
}

}  // namespace

void LaunchDirect(const Operands& op, const Schedule& schedule, Stream stream) {
  if (op.decay_per_head) return LaunchWith<true, true>(op, schedule, stream);
  (op.tokens == 1 ? LaunchWith<false, true> : LaunchWith<false, false>)(op, schedule, stream);
}

}  // namespace warpkiln::ssu
