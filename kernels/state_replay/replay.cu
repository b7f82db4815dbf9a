// The output needs no new state. With j over the cached tokens and the new one,
//
//   input[j] = x[j] * dt'[j] * the decay over the later tokens
//   out      = (state . C) * the decay over all of them + sum of input[j] * (B[j] . C)
//   state    = state * that decay + sum of input[j] * B[j], only when the window ends
//
// A warp takes 8 rows of one head, 128 columns at a time. The warps of a CTA share a group, and so
// the products B[j] . C.
#include "kernels/common/math.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/state_replay/launch.h"
#include "kernels/state_replay/quads.cuh"

namespace warpkiln::state_replay {
namespace {

constexpr int kWarps = 8, kThreads = 32 * kWarps, kRows = 8, kColumns = 4 * 32;
constexpr int kResident = 3;                        // The CTAs that an SM holds.
constexpr int kTokenLanes = kThreads / kMaxWindow;  // Those that share one B[j].

struct Params {
  Divisor group_tiles, head_warps;
  // The first CTAs prefetch their own rows while the previous kernel ends. Each also prefetches for
  // a later one, which keeps memory busy while it computes. 0 turns either off.
  uint32_t first_ctas, lookahead;
  Operands op;
};

struct Shared {
  Quad b[kMaxWindow][kColumns / 4];
  Quad inputs[kWarps][kMaxWindow][kRows / 4];
  float products[kMaxWindow];
};

// Where a warp works. An idle one repeats the group's last head, with no rows.
struct Rows {
  __device__ Rows(const Params& params, uint32_t block) {
    const Operands& op = params.op;
    const auto [outer, tile] = params.group_tiles.Divide(block);
    const auto [outermost, own_group] = op.groups.Divide(outer);
    const auto [own_head, warp] = params.head_warps.Divide(tile * kWarps + threadIdx.x / 32);
    sequence = outermost, group = own_group, starts_group = tile == 0;
    head = group * op.group_heads + min(own_head, op.group_heads - 1);
    first = warp * kRows;
    count = own_head < op.group_heads ? min(op.dim - first, uint32_t{kRows}) : 0;
  }

  uint32_t sequence, group, head, first;
  int count;
  bool starts_group;
};

// Asks L2 for the rows that this warp of CTA `block` will read. The previous kernel may yet change
// the slot or the state, which costs only time.
__device__ __forceinline__ void PrefetchRows(const Params& params, uint32_t block) {
  const Operands& op = params.op;
  if (block >= gridDim.x || threadIdx.x % 32 != 0) return;
  const Rows rows(params, block);
  // Volatile keeps the guess out of L1, where the real load could find it.
  const uint32_t slot = op.indices
                            ? *reinterpret_cast<volatile uint32_t*>(op.indices.At(rows.sequence))
                            : rows.sequence;
  if (slot >= op.slots || int(slot) == op.pad_slot || rows.count == 0) return;
  PrefetchBytes(op.state.At(slot, rows.head, rows.first), rows.count * op.state.strides[2]);
}

__device__ __forceinline__ uint32_t Pending(const Operands& op, FetchedIndex count) {
  if (count.Below(INT32_MAX) >= 0) return op.window.Divide(count.low).remainder;
  const int64_t seen = op.seqlens.dtype == DType::kInt64 ? BitCast<int64_t>(count) : int(count.low);
  const int64_t window = op.window.value();
  return (seen % window + window) % window;
}

__device__ __forceinline__ float Dot(const Quad& left, const Quad& right, float sum) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum = fmaf(left.values[i], right.values[i], sum);
  return sum;
}

// No time means no decay, even at an infinite rate.
__device__ __forceinline__ float Decay(float steps, float rate) {
  return steps == 0 ? 1.f : Exp2(steps * rate);
}

// Halves a lane's sums: of each two that lie kCount apart, `bit` of the lane chooses one.
template <int kCount>
__device__ __forceinline__ void Trade(float (&sums)[kRows], int bit) {
  const bool high = threadIdx.x & bit;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float low_sum = sums[i], high_sum = sums[i + kCount];
    sums[i] = (high ? high_sum : low_sum) + ExchangeLanes(high ? low_sum : high_sum, bit);
  }
}

template <class States, class Inputs>
__global__ void __launch_bounds__(kThreads, std::is_same_v<Inputs, StridedQuads> ? 1 : kResident)
    Replay(const __grid_constant__ Params params) {
  __shared__ Shared shared;
  const Operands& op = params.op;
  const Rows rows(params, blockIdx.x);
  const uint32_t sequence = rows.sequence, head = rows.head, lane = threadIdx.x % 32;
  // A lane has four rows of one token's x, a part of another token's B, and one row's output.
  const uint32_t x_token = lane / 2, x_row = lane % 2 * 4;
  const uint32_t b_token = threadIdx.x / kTokenLanes, b_quad = threadIdx.x % kTokenLanes;
  const int out_row = x_row + (lane & 2) + lane / 4 % 2;
  const bool writes_out = lane < kRows && out_row < rows.count;
  const uint32_t channel = rows.first + out_row;
  if (blockIdx.x < params.first_ctas) {
    PrefetchRows(params, blockIdx.x);
    TouchParameters(params);
  }
  AwaitPreviousKernel();

  const FetchedIndex index = op.indices ? FetchIndex(op.indices.At(sequence), op.indices.dtype)
                                        : FetchedIndex{sequence, 0};
  const bool flush = op.flush && *op.flush.At(sequence);
  const FetchedIndex seen = FetchIndex(op.seqlens.At(sequence), op.seqlens.dtype);
  const int slot = index.Below(op.slots);
  if (slot < 0 || slot == op.pad_slot) {
    if (writes_out) StoreFloat(op.out.At(sequence, head, channel), op.out.dtype, 0, 0.f);
    return;
  }

  typename States::Fetched state[kRows];
  typename Inputs::Fetched b[2], c[2];
  const Place first_row = PlaceOf(op.state, op.dstate - 4 * lane, slot, head, rows.first, 4 * lane);
  const auto for_each_row = [&](uint32_t first, auto body) {
    Place row = States::Skip(first_row, first);
#pragma unroll
    for (int r = 0; r < kRows; ++r, row.address += op.state.strides[2]) {
      if (r % States::kRowsAlike == 0 && r >= rows.count) row.left = 0;
      body(r, row);
    }
  };
  const auto fetch_state = [&](uint32_t first) {
    for_each_row(first, [&](int r, Place row) { state[r] = States::Fetch(row); });
  };
  fetch_state(0);

  const uint32_t pending = Pending(op, seen);
  const bool commits = flush || pending + 1 == op.window.value();
  const uint32_t b_column = 4 * b_quad;
  const auto in_columns = [&](const auto& tensor, bool exists, auto... indices) {
    return PlaceOf(tensor, exists ? op.dstate - b_column : 0, indices..., b_column);
  };
  const Place cached_b = in_columns(op.b_cache, b_token <= pending, slot, rows.group, b_token);
  const Place own_b =
      Either(b_token == pending, in_columns(op.b, true, sequence, rows.group), cached_b);
  const Place new_c = in_columns(op.c, true, sequence, rows.group);
  const auto fetch_projections = [&](uint32_t first) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      b[i] = Inputs::Fetch(Inputs::Skip(own_b, first + i * kColumns / 2));
      c[i] = Inputs::Fetch(Inputs::Skip(new_c, first + i * kColumns / 2));
    }
  };
  fetch_projections(0);

  const auto fetch = [](bool wanted, const auto& tensor, auto... indices) {
    return wanted && tensor ? FetchFloat(tensor.At(indices...), tensor.dtype) : 0;
  };
  const bool is_new = x_token == pending;
  const int x_left = x_token <= pending ? rows.count - x_row : 0;
  const Place cached_x = PlaceOf(op.x_cache, x_left, slot, head, x_token, rows.first + x_row);
  const typename Inputs::Fetched x = Inputs::Fetch(
      Either(is_new, PlaceOf(op.x, x_left, sequence, head, rows.first + x_row), cached_x));
  auto* const cached_step = reinterpret_cast<float*>(op.dt_cache.At(slot, head, x_token));
  float step = x_token < pending ? *cached_step : 0.f;
  const uint32_t dt = fetch(true, op.dt, sequence, head), bias = fetch(true, op.dt_bias, head);
  const uint32_t a = fetch(true, op.a, head), d = fetch(writes_out, op.d, head, channel);
  const uint32_t z = fetch(writes_out, op.z, sequence, head, channel);
  const uint32_t own_x = fetch(writes_out, op.x, sequence, head, channel);

  if (params.lookahead) PrefetchRows(params, blockIdx.x + params.lookahead);

  Quad inputs = Inputs::Decode(x);
  if (is_new) {
    step = DecodeFloat(dt, op.dt.dtype) + DecodeFloat(bias, op.dt_bias.dtype);
    if (op.softplus) step = Softplus(step);
    if (!commits) Inputs::Store(cached_x, inputs);
    if (!commits && rows.count > 0 && rows.first + x_row == 0) *cached_step = step;
  }
  float steps = step, later_steps = 0;
#pragma unroll
  for (int bit = 2; bit < 32; bit *= 2) {
    const float others = ExchangeLanes(steps, bit);
    if (!(lane & bit)) later_steps += others;
    steps += others;
  }
  const float rate = kLog2E * DecodeFloat(a, op.a.dtype);
  const float decay = Decay(steps, rate), weight = step * Decay(later_steps, rate);
  auto& warp_inputs = shared.inputs[threadIdx.x / 32];
#pragma unroll
  for (float& input : inputs.values) input *= weight;
  warp_inputs[x_token][lane % 2] = inputs;

  float sums[kRows] = {}, product = 0;
#pragma unroll 1
  for (uint32_t first = 0;;) {
    Quad own_c = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Quad quad = Inputs::Decode(b[i]), c_quad = Inputs::Decode(c[i]);
      product = Dot(quad, c_quad, product);
      if (lane / kTokenLanes == i) own_c = c_quad;
      if (commits) {
        shared.b[b_token][i * kTokenLanes + b_quad] = quad;
      } else if (rows.starts_group && b_token == pending) {
        Inputs::Store(Inputs::Skip(cached_b, first + i * kColumns / 2), quad);
      }
    }
    Quad values[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      values[r] = States::Decode(state[r]);
      sums[r] = Dot(values[r], own_c, sums[r]);
    }
    if (commits) {
#pragma unroll
      for (int i = 0; i < 4 * kRows; ++i) values[i / 4].values[i % 4] *= decay;
      __syncthreads();
#pragma unroll 1
      for (uint32_t t = 0; t <= pending; ++t) {
        const Quad column = shared.b[t][lane];
        const Quad* const row = warp_inputs[t];
#pragma unroll
        for (int i = 0; i < 4 * kRows; ++i) {
          float& value = values[i / 4].values[i % 4];
          value = fmaf(row[i / 16].values[i / 4 % 4], column.values[i % 4], value);
        }
      }
      for_each_row(first, [&](int r, Place row) { States::Store(row, values[r]); });
    }
    if ((first += kColumns) >= op.dstate) break;
    fetch_state(first);
    fetch_projections(first);
    if (commits) __syncthreads();
  }

  product = SumOverLanes(product, kTokenLanes);
  if (b_quad == 0) shared.products[b_token] = b_token <= pending ? product : 0.f;
  Trade<4>(sums, 1);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums[i] =
        fmaf(warp_inputs[x_token][lane % 2].values[i], shared.products[x_token], sums[i] * decay);
  }
  Trade<2>(sums, 2);
  Trade<1>(sums, 4);
  float sum = sums[0] + ExchangeLanes(sums[0], 8);
  sum += ExchangeLanes(sum, 16);
  if (op.d) sum = fmaf(DecodeFloat(d, op.d.dtype), DecodeFloat(own_x, op.x.dtype), sum);
  if (op.z) sum *= Silu(DecodeFloat(z, op.z.dtype));
  if (writes_out) StoreFloat(op.out.At(sequence, head, channel), op.out.dtype, 0, sum);
}

}  // namespace

void LaunchReplay(const Operands& op, bool packed, int sm_count, Stream stream) {
  const uint32_t head_warps = CeilDiv(op.dim, kRows);
  const uint32_t group_tiles = CeilDiv(op.group_heads * head_warps, kWarps);
  const bool contiguous = op.dstate > 0 && op.state.RowsAlignedTo(16) &&
                          op.state.strides[2] == op.dstate * op.state.strides[3];
  const uint32_t sms = contiguous ? sm_count : 0;
  // With longer rows, what is prefetched leaves L2 before it is used.
  const uint32_t lookahead = op.state.strides[2] <= 512 ? 2 * sms : 0;
  const Params params{Divisor(group_tiles), Divisor(head_warps), kResident * sms, lookahead, op};
  const auto launch = [&]<class States, class Inputs>(States, Inputs) {
    Launch<Replay<States, Inputs>>({op.sequences * op.groups.value() * group_tiles, kThreads},
                                   params, stream);
  };
  if (!packed) return launch(StridedQuads{}, StridedQuads{});
  const auto with_inputs = [&](auto inputs) {
    op.state.dtype == DType::kFloat32 ? launch(PackedQuads<float>{}, inputs)
                                      : launch(inputs, inputs);
  };
  op.x.dtype == DType::kBFloat16 ? with_inputs(PackedQuads<__nv_bfloat16>{})
                                 : with_inputs(PackedQuads<__half>{});
}

}  // namespace warpkiln::state_replay
