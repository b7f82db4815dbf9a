// A thread owns one channel of one sequence. Both kernels add the taps in the same order.
#include "kernels/causal_conv1d/launch.h"
#include "kernels/common/math.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/fetch.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::causal_conv1d {
namespace {

constexpr int kThreads = 128;

struct Channel {
  const Operands& op;
  uint32_t sequence, channel;

  __device__ FetchedIndex FetchSlot() const {
    return op.indices ? FetchIndex(op.indices.At(sequence), op.indices.dtype)
                      : FetchedIndex{sequence, 0};
  }

  __device__ uint32_t FetchInput(uint32_t t) const {
    return FetchFloat(op.x.At(sequence, channel, t), op.x.dtype);
  }

  __device__ uint32_t FetchBias() const {
    return op.bias ? FetchFloat(op.bias.At(channel), op.bias.dtype) : 0;
  }

  __device__ void Write(uint32_t t, float sum) const {
    StoreFloat(op.out.At(sequence, channel, t), op.out.dtype, 0, op.silu ? Silu(sum) : sum);
  }

  // Whether the row is padding, in which case it has its zeros now.
  __device__ bool ZeroIfPadding(int slot) const {
    if (slot >= 0 && slot != op.pad_slot) return false;
#pragma unroll 1
    for (uint32_t t = 0; t < op.tokens; ++t) Write(t, 0.f);
    return true;
  }
};

// The last four inputs slide through registers, the newest last.
__global__ void __launch_bounds__(kThreads) Window(const __grid_constant__ Operands op) {
  const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
  const auto [sequence, channel] = op.dim.Divide(index);
  const Channel self{op, sequence, channel};
  const uint32_t first_tap = kWindow - op.width, first_kept = kWindow - op.length;
  AwaitPreviousKernel();
  if (index >= op.channels) return;

  const FetchedIndex fetched_slot = self.FetchSlot();
  const uint32_t bias = self.FetchBias();
  uint32_t next = self.FetchInput(0), taps[kWindow] = {}, kept[kWindow] = {};
#pragma unroll
  for (uint32_t i = 0; i < kWindow; ++i) {
    if (i >= first_tap) taps[i] = FetchFloat(op.weight.At(channel, i - first_tap), op.weight.dtype);
  }
  const int slot = fetched_slot.Below(op.slots);
  if (self.ZeroIfPadding(slot)) return;
  // The oldest of four is pushed out before any tap reads it.
#pragma unroll
  for (uint32_t i = 1; i < kWindow; ++i) {
    if (i >= first_kept) {
      kept[i] = FetchFloat(op.state.At(slot, channel, i - first_kept), op.state.dtype);
    }
  }

  float window[kWindow];
#pragma unroll
  for (int i = 0; i < kWindow; ++i) window[i] = DecodeFloat(kept[i], op.state.dtype);
#pragma unroll 1
  for (uint32_t t = 0; t < op.tokens; ++t) {
    const float input = DecodeFloat(next, op.x.dtype);
    if (t + 1 < op.tokens) next = self.FetchInput(t + 1);
    float sum = DecodeFloat(bias, op.bias.dtype);
#pragma unroll
    for (uint32_t i = 0; i < kWindow; ++i) {
      window[i] = i + 1 < kWindow ? window[i + 1] : input;
      if (i >= first_tap) sum = fmaf(DecodeFloat(taps[i], op.weight.dtype), window[i], sum);
    }
    self.Write(t, sum);
  }
#pragma unroll
  for (uint32_t i = 0; i < kWindow; ++i) {
    if (i >= first_kept) {
      StoreFloat(op.state.At(slot, channel, i - first_kept), op.state.dtype, 0, window[i]);
    }
  }
}

// Any width and length, and rings. All outputs are computed before the state changes.
__global__ void __launch_bounds__(kThreads) General(const __grid_constant__ Operands op) {
  const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
  const auto [sequence, channel] = op.dim.Divide(index);
  const Channel self{op, sequence, channel};
  AwaitPreviousKernel();
  if (index >= op.channels) return;
  const int slot = self.FetchSlot().Below(op.slots);
  if (self.ZeroIfPadding(slot)) return;

  const bool ring = op.cache_seqlens && op.length > 0;
  uint32_t oldest = 0;
  if (ring) {
    const int64_t seen = LoadInteger(op.cache_seqlens.At(sequence), op.cache_seqlens.dtype);
    oldest = (seen % op.length + op.length) % op.length;
  }
  const auto wrapped = [&](uint32_t i) { return i < op.length ? i : i - op.length; };
  // Position i of the state, oldest first, followed by x.
  const auto stored = [&](uint32_t i) {
    return op.state.At(slot, self.channel, wrapped(oldest + i));
  };
  const auto input = [&](uint32_t i) {
    return i < op.length ? LoadFloat(stored(i), op.state.dtype, 0)
                         : DecodeFloat(self.FetchInput(i - op.length), op.x.dtype);
  };

  const float bias = DecodeFloat(self.FetchBias(), op.bias.dtype);
#pragma unroll 1
  for (uint32_t t = 0; t < op.tokens; ++t) {
    float sum = bias;
#pragma unroll 4
    for (uint32_t k = 0; k < op.width; ++k) {
      const float tap = LoadFloat(op.weight.At(channel, k), op.weight.dtype, 0);
      sum = fmaf(tap, input(op.length + t + 1 + k - op.width), sum);
    }
    self.Write(t, sum);
  }

  // A ring overwrites only its oldest values. Otherwise everything moves down.
  const uint32_t first = ring && op.tokens < op.length ? op.length - op.tokens : 0;
  const uint32_t turn = ring ? op.tokens % op.length : 0;
#pragma unroll 1
  for (uint32_t i = first; i < op.length; ++i) {
    StoreFloat(stored(wrapped(i + turn)), op.state.dtype, 0, input(i + op.tokens));
  }
}

}  // namespace

void LaunchWindow(const Operands& op, Stream stream) {
  Launch<Window>({CeilDiv(op.channels, kThreads), kThreads}, op, stream);
}

void LaunchGeneral(const Operands& op, Stream stream) {
  Launch<General>({CeilDiv(op.channels, kThreads), kThreads}, op, stream);
}

}  // namespace warpkiln::causal_conv1d
