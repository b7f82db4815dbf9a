// The kernel for any GPU, dtype and strides, and the one that adds the splits of either kernel.
#include <bit>

#include "kernels/decode_attention/sequence.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/rms_norm/factor.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::decode_attention {
namespace {

constexpr int kWarps = 4, kPerLane = kMaxDim / 32, kStepTokens = 4;

struct Params {
  Divisor splits, head_blocks;
  int warps_log2;
  Operands op;
};

// Lane i holds columns i, i + 32 and so on of a head, and zeros past its end.
using Head = float[kPerLane];

__device__ __forceinline__ uint32_t Column(int i) { return threadIdx.x % 32 + 32 * i; }

// Reads a head of q, k or v. The result is normed, rotated and rounded to its dtype.
__device__ __forceinline__ void Prepare(const Operands& op, const Strided<3>& from,
                                        uint32_t sequence, uint32_t head, const Strided<1>& norm,
                                        uint32_t half, uint32_t position, Head& result) {
  const auto load = [&](uint32_t col) {
    return LoadFloat(from.At(sequence, head, col), from.dtype, 0);
  };
  float squares = 0;
#pragma unroll 1
  for (uint32_t col = Column(0); col < op.dim; col += 32) squares += load(col) * load(col);
  const float factor = RmsFactor(SumOverLanes(squares, 32), op.inverse_dim, op.eps);
  const auto normed = [&](uint32_t col) {
    return norm ? load(col) * factor * LoadFloat(norm.At(col), norm.dtype, 0) : load(col);
  };
  const auto table = [&](uint32_t col) {
    return LoadFloat(op.cos_sin.At(position, col), op.cos_sin.dtype, 0);
  };
#pragma unroll 1
  for (int i = 0; i < kPerLane; ++i) {
    const uint32_t col = Column(i);
    float value = col < op.dim ? normed(col) : 0;
    if (col < 2 * half) {
      const uint32_t pair = col < half ? col : col - half;
      const float other = normed(col < half ? col + half : pair) * table(half + pair);
      value = fmaf(value, table(pair), col < half ? -other : other);
    }
    WithFloatType(from.dtype, [&]<class T>(T) { value = float(T(value)); });
#pragma unroll
    for (int j = 0; j < kPerLane; ++j) result[j] = j == i ? value : result[j];
  }
}

// A warp takes one split of one query head. A CTA's warps all branch alike.
__global__ void __launch_bounds__(32 * kWarps) Simt(const __grid_constant__ Params p) {
  const Operands& op = p.op;
  const auto [unit, split] = p.splits.Divide(blockIdx.x);
  const auto [sequence, head_block] = p.head_blocks.Divide(unit);
  const uint32_t wanted = head_block * kWarps + threadIdx.x / 32, head = min(wanted, op.heads - 1);
  const auto [kv_head, in_group] = op.group.Divide(head);
  const DType dtype = op.q.dtype;
  AwaitPreviousKernel();
  const Span span = Span::Load(op, sequence);
  if (split >= span.BusySplits(p.splits.value(), 0)) return;

  const bool has_sink = op.sinks && split == 0;
  Mass mass = FirstMass(op, has_sink, has_sink ? FetchFloat(op.sinks.At(head), op.sinks.dtype) : 0);
  Head q = {}, sums = {};
  if (span.end) Prepare(op, op.q, sequence, head, op.q_norm, op.rotary_half, span.end - 1, q);
  const auto attend = [&](const Head& key, const Head& value, bool counts) {
    float dot = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) dot = fmaf(q[i], key[i], dot);
    const float logit = SumOverLanes(dot, 32) * op.scale_log2;
    if (!counts) return;
    const float top = fmaxf(mass.top, logit);
    const float fade = Exp2(mass.top - top), weight = Exp2(logit - top);
    mass = {top, fmaf(mass.total, fade, weight)};
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sums[i] = fmaf(weight, value[i], sums[i] * fade);
  };

  // The first split takes the new token straight from k and v, so nobody reads it from the cache.
  const Span cached{span.begin, op.k && span.end ? span.end - 1 : span.end};
  if (cached.end < span.end && split == 0) {
    Head key = {}, value = {};
    Prepare(op, op.k, sequence, kv_head, op.k_norm, op.rotary_half, cached.end, key);
    Prepare(op, op.v, sequence, kv_head, {}, 0, 0, value);
    const Token token = Token::Fetch(op, sequence, span, cached.end);
    const int page = token.page.Below(op.pages);
    attend(key, value, page >= 0);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (page >= 0 && wanted == head && in_group == 0 && Column(i) < op.dim) {
        StoreFloat(op.k_cache.At(page, token.slot, kv_head, Column(i)), dtype, 0, key[i]);
        StoreFloat(op.v_cache.At(page, token.slot, kv_head, Column(i)), dtype, 0, value[i]);
      }
    }
  }

  for (uint32_t tile = split; tile < cached.tiles(); tile += p.splits.value()) {
#pragma unroll 1
    for (int step = 0; step < kTileTokens; step += kStepTokens) {
      Token tokens[kStepTokens];
      uint32_t keys[kStepTokens][kPerLane] = {}, values[kStepTokens][kPerLane] = {};
#pragma unroll
      for (int t = 0; t < kStepTokens; ++t) {
        tokens[t] = Token::Fetch(op, sequence, cached, span.begin + tile * kTileTokens + step + t);
      }
#pragma unroll
      for (int t = 0; t < kStepTokens; ++t) {
        const int page = tokens[t].page.Below(op.pages);
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          if (page < 0 || Column(i) >= op.dim) continue;
          keys[t][i] = FetchFloat(op.k_cache.At(page, tokens[t].slot, kv_head, Column(i)), dtype);
          values[t][i] = FetchFloat(op.v_cache.At(page, tokens[t].slot, kv_head, Column(i)), dtype);
        }
      }
#pragma unroll
      for (int t = 0; t < kStepTokens; ++t) {
        Head key, value;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          key[i] = DecodeFloat(keys[t][i], dtype);
          value[i] = DecodeFloat(values[t][i], dtype);
        }
        attend(key, value, tokens[t].page.Below(op.pages) >= 0);
      }
    }
  }

  if (wanted != head) return;
  const size_t part = size_t{sequence * op.heads + head} * p.splits.value() + split;
  if (op.sums && Column(0) == 0) op.masses[part] = mass;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (Column(i) >= op.dim) continue;
    if (op.sums) {
      op.sums[part * op.dim + Column(i)] = sums[i];
    } else {
      StoreFloat(op.out.At(sequence, head, Column(i)), dtype, 0, sums[i] * Normaliser(mass));
    }
  }
}

// A thread takes one column of one head, and adds its splits in their order.
__global__ void __launch_bounds__(kMaxDim) AddSplits(const __grid_constant__ Params p) {
  constexpr int kAtOnce = 16;
  AdmitNextKernel();
  const Operands& op = p.op;
  const auto [sequence, head] = p.head_blocks.Divide(blockIdx.x);
  // The kernel that made the splits admitted this one only after its own wait.
  const uint32_t busy = Span::Load(op, sequence).BusySplits(p.splits.value(), p.warps_log2);
  const size_t part = size_t{blockIdx.x} * p.splits.value();
  AwaitPreviousKernelOnly();
  if (threadIdx.x >= op.dim) return;

  Mass mass{kNoTop, 0};
  float sum = 0;
#pragma unroll 1
  for (uint32_t first = 0; first < busy; first += kAtOnce) {
    Mass masses[kAtOnce];
    float sums[kAtOnce], top = mass.top;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const bool exists = first + i < busy;
      masses[i] = exists ? op.masses[part + first + i] : Mass{kNoTop, 0};
      sums[i] = exists ? op.sums[(part + first + i) * op.dim + threadIdx.x] : 0;
    }
#pragma unroll
    for (const Mass& other : masses) top = fmaxf(top, other.top);
    const float fade = Exp2(mass.top - top);
    mass = {top, mass.total * fade};
    sum *= fade;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float weight = Exp2(masses[i].top - top);
      mass.total = fmaf(weight, masses[i].total, mass.total);
      sum = fmaf(weight, sums[i], sum);
    }
  }
  StoreFloat(op.out.At(sequence, head, threadIdx.x), op.out.dtype, 0, sum * Normaliser(mass));
}

Params MakeParams(const Operands& op, const Schedule& schedule, uint32_t head_blocks) {
  return {Divisor(schedule.splits), Divisor(head_blocks),
          std::countr_zero(unsigned(schedule.warps)), op};
}

}  // namespace

void LaunchSimt(const Operands& op, const Schedule& schedule, Stream stream) {
  const uint32_t head_blocks = CeilDiv(op.heads, kWarps);
  Launch<Simt>({op.batch * head_blocks * schedule.splits, 32 * kWarps},
               MakeParams(op, schedule, head_blocks), stream);
}

void LaunchAddSplits(const Operands& op, const Schedule& schedule, Stream stream) {
  Launch<AddSplits>(
      {.grid = op.batch * op.heads, .threads = int(RoundUp(op.dim, 32)), .bridges = true},
      MakeParams(op, schedule, op.heads), stream);
}

}  // namespace warpkiln::decode_attention
