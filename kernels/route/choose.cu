// A warp takes a token, and lane i holds experts i, i + 32 and so on. It picks one expert a round.
#include "kernels/common/math.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/fetch.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/route/launch.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::route {
namespace {

constexpr int kWarps = 2;

// An integer that sorts as `merit` does. A NaN counts as -infinity, and 0 is below both: it marks
// an expert that is taken, closed or absent.
__device__ __forceinline__ uint32_t KeyOf(float merit) {
  const uint32_t bits = merit == 0 ? 0 : __float_as_uint(fmaxf(merit, -INFINITY));
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ __forceinline__ float MeritOf(uint32_t key) {
  return __uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key);
}

__device__ __forceinline__ uint32_t MaxOverWarp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  return MaxOverLanes(value, 32);
#endif
}

// A bit for each group that is open to the token. Neighbouring lanes share a group's experts.
__device__ __forceinline__ uint32_t OpenGroups(const Operands& op, const uint32_t* keys) {
  const int shift = __clz(op.groups - 1) - 27;
  const uint32_t lanes = 1u << shift, lane = threadIdx.x % 32, group = lane >> shift;
  const uint32_t size = op.group_size.value();
  uint32_t best = 0, second = 0;
  const auto meet = [&](uint32_t key) {
    second = max(second, min(best, key));
    best = max(best, key);
  };
  if (group < op.groups) {
#pragma unroll 4
    for (uint32_t i = lane & (lanes - 1); i < size; i += lanes) meet(keys[group * size + i]);
  }
  for (uint32_t mask = 1; mask < lanes; mask *= 2) {
    const uint32_t other_best = ExchangeLanes(best, mask);
    const uint32_t other_second = ExchangeLanes(second, mask);
    meet(other_best);
    second = max(second, other_second);
  }
  uint32_t key = op.bias && second ? KeyOf(MeritOf(best) + MeritOf(second)) : best;

  uint32_t open = 0;
#pragma unroll 1
  for (uint32_t round = 0; round < op.topk_groups; ++round) {
    const uint32_t winner = ~MaxOverWarp(key == MaxOverWarp(key) ? ~group : 0);
    open |= 1u << winner;
    if (group == winner) key = 0;
  }
  return open;
}

template <int kPerLane>
__global__ void __launch_bounds__(32 * kWarps) Choose(const __grid_constant__ Operands op) {
  __shared__ float all_scores[kWarps][32 * kPerLane];
  __shared__ uint32_t all_lists[kWarps][32 * kPerLane];  // First the keys, then the chosen ids.
  AdmitNextKernel();
  const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const uint32_t wanted = blockIdx.x * kWarps + warp, token = min(wanted, op.tokens - 1);
  float* const scores = all_scores[warp];
  uint32_t* const list = all_lists[warp];
  const DType dtype = op.logits.dtype();
  const char* const logits =
      static_cast<const char*>(op.logits.data()) + op.logits.Offset(token, 0) * SizeOf(dtype);
  const int64_t step = op.logits.col_stride() * SizeOf(dtype);
  int* const ids = static_cast<int*>(op.ids.data()) + op.ids.Offset(token, 0);
  float* const weights = static_cast<float*>(op.weights.data()) + op.weights.Offset(token, 0);
  const auto* padding =
      static_cast<const uint8_t*>(op.padding.data()) + op.padding.Offset(token, 0);
  AwaitPreviousKernelOnly();

  const uint32_t is_padding = op.has_padding ? *padding : 0;
  uint32_t keys[kPerLane], biases[kPerLane];
  float values[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const uint32_t expert = min(lane + 32 * i, op.experts - 1);
    keys[i] = FetchFloat(logits + expert * step, dtype);
    biases[i] = op.bias ? FetchFloat(op.bias.At(expert), op.bias.dtype) : 0;
  }
  uint32_t best = 0;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    values[i] = lane + 32 * i < op.experts ? DecodeFloat(keys[i], dtype) : -INFINITY;
    keys[i] = KeyOf(values[i]);
    best = max(best, keys[i]);
  }

  if (op.sigmoid) {
#pragma unroll
    for (float& value : values) value = __fdividef(1.f, 1.f + Exp2(-kLog2E * value));
  } else {
    const float top = MeritOf(MaxOverWarp(best));
    float sum = 0;
#pragma unroll
    for (float& value : values) sum += value = Exp2(kLog2E * (value - top));
    const float inverse = __fdividef(1.f, SumOverLanes(sum, 32));
#pragma unroll
    for (float& value : values) value = __fmul_rn(value, inverse);
  }
  // With no bias the logits choose, since rounding can make two scores equal.
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (op.bias) keys[i] = KeyOf(values[i] + DecodeFloat(biases[i], op.bias.dtype));
    if (lane + 32 * i >= op.experts) keys[i] = 0;
    scores[lane + 32 * i] = values[i];
  }

  if (op.topk_groups < op.groups) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) list[lane + 32 * i] = keys[i];
    __syncthreads();
    const uint32_t open = OpenGroups(op, list);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (!(open >> op.group_size.Divide(lane + 32 * i).quotient % 32 & 1)) keys[i] = 0;
    }
    __syncthreads();
  }

#pragma unroll 1
  for (uint32_t round = 0; round < op.topk; ++round) {
    uint32_t key = keys[0], expert = lane;
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) {
      if (keys[i] > key) key = keys[i], expert = lane + 32 * i;
    }
    const uint32_t winner = ~MaxOverWarp(key == MaxOverWarp(key) ? ~expert : 0);
    if (lane == 0) list[round] = winner;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (winner - lane == 32 * i) keys[i] = 0;
    }
  }
  __syncthreads();

  float factor = op.scale;
  if (op.renormalize) {
    float sum = 0;
#pragma unroll 1
    for (uint32_t i = lane; i < op.topk; i += 32) sum += scores[list[i]];
    factor *= __fdividef(1.f, SumOverLanes(sum, 32) + 1e-20f);
  }
  if (wanted != token) return;
#pragma unroll 1
  for (uint32_t i = lane; i < op.topk; i += 32) {
    ids[i * op.ids.col_stride()] = is_padding ? -1 : int(list[i]);
    weights[i * op.weights.col_stride()] = scores[list[i]] * factor;
  }
}

}  // namespace

void LaunchChoose(const Operands& op, Stream stream) {
  const LaunchShape shape{
      .grid = CeilDiv(op.tokens, kWarps), .threads = 32 * kWarps, .bridges = true};
  if (op.experts <= 128) return Launch<Choose<4>>(shape, op, stream);
  if (op.experts <= 256) return Launch<Choose<8>>(shape, op, stream);
  if (op.experts <= 512) return Launch<Choose<16>>(shape, op, stream);
  Launch<Choose<kMaxExperts / 32>>(shape, op, stream);
}

}  // namespace warpkiln::route
