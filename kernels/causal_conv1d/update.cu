// A thread owns one channel of one sequence. These kernels and prompt.cu's add the taps in the same
// order.
#include "kernels/causal_conv1d/launch.h"
#include "kernels/common/math.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/fetch.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/device/prefetch.cuh"
#include "kernels/device/ragged/offsets.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::causal_conv1d {
namespace {

constexpr int kThreads = 128;

// kPlain means no cu_seqlens, has_initial_state, accepted tokens or prompt, as in plain decoding.
template <bool kPlain>
struct Channel {
  __device__ explicit Channel(const Operands& op) : op(op), tokens{0, op.tokens} {
    const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
    const Divisor::Result place = op.sequence_threads.Divide(index);
    exists = index < op.threads && place.remainder < op.dim;
    sequence = place.quotient, channel = place.remainder;
  }

  // prompt.cu's kernel has awaited whatever came before it, and writes only `out`. So after a
  // prompt, all that has to wait is the stores to `out`.
  __device__ void AwaitInputs() const {
    if (kPlain || !op.follows_prompt) AwaitPreviousKernel();
  }
  __device__ void AwaitPrompt() const {
    if (!kPlain && op.follows_prompt) AwaitPreviousKernel();
  }

  // In a model, the taps and the state have left L2 since the last step, and a few sequences take
  // as long as those misses do. Before the wait the slot is only a guess, so it is read as
  // volatile.
  __device__ void Prefetch() const {
#ifdef __CUDA_ARCH__  // AMD has no such hint.
    constexpr uint32_t kFewSequences = 16;
    if (!exists || op.sequences > kFewSequences) return;
    PrefetchLine(op.weight.At(channel));
    if (op.bias) PrefetchLine(op.bias.At(channel));
    const uint32_t slot = op.indices
                              ? *reinterpret_cast<const volatile uint32_t*>(op.indices.At(sequence))
                              : sequence;
#pragma unroll 1
    for (uint32_t column = 0; slot < op.slots && column < op.length; ++column) {
      PrefetchLine(op.state.At(slot, channel, column));
    }
#endif
  }

  // Reads what the tables say of the sequence. All lanes call it. Tokens that cu_seqlens leaves in
  // no sequence get their zeros here.
  __device__ void Claim() {
    if (kPlain) return;
    const uint32_t known = min(sequence, op.sequences - 1);
    continues = !op.has_initial_state || *op.has_initial_state.At(known);
    if (op.accepted) accepted = LoadInteger(op.accepted.At(known), op.accepted.dtype);
    if (!op.cu_seqlens) return;
    tokens = TokensOf(op.cu_seqlens, known, op.tokens);
    if (exists && sequence == 0) Zero(0, tokens.first);
    if (exists && sequence + 1 == op.sequences) Zero(tokens.first + tokens.count, op.tokens);
  }

  __device__ bool speculates() const { return !kPlain && op.accepted; }

  // The column of the state that follows the inputs before x.
  __device__ uint32_t HistoryEnd() const {
    return speculates() ? uint32_t(accepted > 0 ? accepted - 1 : 0) + op.width - 1 : op.length;
  }

  // The first tokens, whose outputs are still to be written. After a prompt, `enough` are.
  __device__ uint32_t Unwritten(uint32_t enough) const {
    return !kPlain && op.follows_prompt ? min(tokens.count, enough) : tokens.count;
  }

  __device__ FetchedIndex FetchSlot() const {
    return op.indices ? FetchIndex(op.indices.At(sequence), op.indices.dtype)
                      : FetchedIndex{sequence, 0};
  }

  __device__ uint32_t FetchInput(uint32_t t) const {
    return FetchFloat(op.x.At(sequence, channel, tokens.first + t), op.x.dtype);
  }

  __device__ uint32_t FetchBias() const {
    return op.bias ? FetchFloat(op.bias.At(channel), op.bias.dtype) : 0;
  }

  __device__ void Write(uint32_t t, float sum) const {
    Store(tokens.first + t, op.silu ? Silu(sum) : sum);
  }

  __device__ void Zero(uint32_t first, uint32_t end) const {
#pragma unroll 1
    for (uint32_t t = first; t < end; ++t) Store(t, 0);
  }

  __device__ void Store(uint32_t token, float value) const {
    AwaitPrompt();
    StoreFloat(op.out.At(sequence, channel, token), op.out.dtype, 0, value);
  }

  // Whether the row is padding, in which case it has its zeros now.
  __device__ bool ZeroIfPadding(int slot) const {
    const bool fits = !speculates() || accepted <= int64_t{op.length} + 2 - op.width;
    if (slot >= 0 && slot != op.pad_slot && fits) return false;
    Zero(tokens.first, tokens.first + tokens.count);
    return true;
  }

  const Operands& op;
  bool exists, continues = true;
  uint32_t sequence, channel;
  Tokens tokens;
  int64_t accepted = 0;
};

// The last four inputs slide through registers, the newest last.
template <bool kPlain>
__device__ __forceinline__ void Slide(const Operands& op, Channel<kPlain>& self) {
  constexpr uint32_t kAhead = kPlain ? 1 : kWindow;  // Inputs that are fetched before their turn.
  const uint32_t channel = self.channel, first_tap = kWindow - op.width;
  const FetchedIndex fetched_slot = self.exists ? self.FetchSlot() : FetchedIndex{};
  self.Claim();
  if (!self.exists || (!kPlain && self.tokens.count == 0)) return;

  const uint32_t bias = self.FetchBias(), count = self.Unwritten(kWindow);
  uint32_t next[kAhead] = {}, taps[kWindow] = {}, kept[kWindow] = {}, tail[kWindow] = {};
#pragma unroll
  for (uint32_t i = 0; i < kWindow; ++i) {
    if (i < kAhead && (kPlain || i < count)) next[i] = self.FetchInput(i);
    if (i >= first_tap) taps[i] = FetchFloat(op.weight.At(channel, i - first_tap), op.weight.dtype);
    if (count < self.tokens.count) tail[i] = self.FetchInput(self.tokens.count - kWindow + i);
  }
  const int slot = fetched_slot.Below(op.slots);
  if (self.ZeroIfPadding(slot)) return;
  const auto store = [&](uint32_t column, float value) {
    if (column >= op.length) return;  // A negative one wraps.
    StoreFloat(op.state.At(slot, channel, column), op.state.dtype, 0, value);
  };
  // The oldest of four is pushed out before any tap reads it.
#pragma unroll
  for (uint32_t i = 1; i < kWindow; ++i) {
    if (const uint32_t column = self.HistoryEnd() + i - kWindow;
        column < op.length && self.continues) {
      kept[i] = FetchFloat(op.state.At(slot, channel, column), op.state.dtype);
    }
  }

  float window[kWindow];
#pragma unroll
  for (int i = 0; i < kWindow; ++i) {
    window[i] = DecodeFloat(kept[i], op.state.dtype);
    if (self.speculates()) store(i - first_tap - 2, window[i]);
  }
#pragma unroll 1
  for (uint32_t t = 0; t < count; ++t) {
    const float input = DecodeFloat(next[0], op.x.dtype);
#pragma unroll
    for (uint32_t i = 1; i < kAhead; ++i) next[i - 1] = next[i];
    if (t + kAhead < count) next[kAhead - 1] = self.FetchInput(t + kAhead);
    float sum = DecodeFloat(bias, op.bias.dtype);
#pragma unroll
    for (uint32_t i = 0; i < kWindow; ++i) {
      window[i] = i + 1 < kWindow ? window[i + 1] : input;
      if (i >= first_tap) sum = fmaf(DecodeFloat(taps[i], op.weight.dtype), window[i], sum);
    }
    self.Write(t, sum);
    if (self.speculates()) store(t + op.width - 2, input);
  }
  if (self.speculates()) return;
#pragma unroll
  for (uint32_t i = 0; i < kWindow; ++i) {
    store(op.length + i - kWindow,
          count < self.tokens.count ? DecodeFloat(tail[i], op.x.dtype) : window[i]);
  }
}

template <bool kPlain>
__global__ void __launch_bounds__(kThreads) Window(const __grid_constant__ Operands op) {
  Channel<kPlain> self(op);
  TouchParameters(op);
  if (kPlain) self.Prefetch();
  self.AwaitInputs();
  Slide(op, self);
  self.AwaitPrompt();  // Or this kernel could end before the prompt's.
}

// Any width and length, and rings. All outputs are computed before the state changes.
__global__ void __launch_bounds__(kThreads) General(const __grid_constant__ Operands op) {
  Channel<false> self(op);
  AwaitPreviousKernel();
  self.Claim();
  const uint32_t tokens = self.tokens.count;
  if (!self.exists || tokens == 0) return;
  const int slot = self.FetchSlot().Below(op.slots);
  if (self.ZeroIfPadding(slot)) return;

  const bool ring = op.cache_seqlens && op.length > 0;
  uint32_t oldest = 0;
  if (ring) {
    const int64_t seen = LoadInteger(op.cache_seqlens.At(self.sequence), op.cache_seqlens.dtype);
    oldest = (seen % op.length + op.length) % op.length;
  }
  const auto wrapped = [&](uint32_t i) { return i < op.length ? i : i - op.length; };
  // Position i of the state, oldest first, followed by x from position `end` on.
  const uint32_t end = self.HistoryEnd();
  const auto stored = [&](uint32_t i) {
    return op.state.At(slot, self.channel, wrapped(oldest + i));
  };
  const auto input = [&](uint32_t i) {
    if (i >= end) return DecodeFloat(self.FetchInput(i - end), op.x.dtype);
    return self.continues ? LoadFloat(stored(i), op.state.dtype, 0) : 0.f;
  };

  const float bias = DecodeFloat(self.FetchBias(), op.bias.dtype);
#pragma unroll 1
  for (uint32_t t = 0; t < self.Unwritten(op.width - 1); ++t) {
    float sum = bias;
#pragma unroll 4
    for (uint32_t k = 0; k < op.width; ++k) {
      const float tap = LoadFloat(op.weight.At(self.channel, k), op.weight.dtype, 0);
      sum = fmaf(tap, input(end + t + 1 + k - op.width), sum);
    }
    self.Write(t, sum);
  }

  // A ring overwrites only its oldest values. Otherwise everything moves down.
  const uint32_t first = ring && self.continues && tokens < op.length ? op.length - tokens : 0;
  const uint32_t turn = ring ? tokens % op.length : 0;
  const uint32_t dropped = self.speculates() ? end + 2 - op.width : tokens;
#pragma unroll 1
  for (uint32_t i = first; i < min(op.length, end + tokens - dropped); ++i) {
    StoreFloat(stored(wrapped(i + turn)), op.state.dtype, 0, input(i + dropped));
  }
}

}  // namespace

void LaunchWindow(const Operands& op, Stream stream) {
  const bool plain = !op.cu_seqlens && !op.has_initial_state && !op.accepted && !op.follows_prompt;
  (plain ? Launch<Window<true>, Operands>
         : Launch<Window<false>, Operands>)({CeilDiv(op.threads, kThreads), kThreads}, op, stream);
}

void LaunchGeneral(const Operands& op, Stream stream) {
  Launch<General>({CeilDiv(op.threads, kThreads), kThreads}, op, stream);
}

}  // namespace warpkiln::causal_conv1d
