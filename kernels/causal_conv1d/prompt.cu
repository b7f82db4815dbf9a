// A prompt's outputs, all at once. These kernels know of no sequence and no state: they take the
// tokens before each one in x for its inputs. update.cu's kernels then mend each sequence's start.
#include "kernels/causal_conv1d/launch.h"
#include "kernels/common/math.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/fetch.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/quads/words.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::causal_conv1d {
namespace {

// A thread takes four channels and a run of tokens, and a block 128 channels and four runs.
constexpr int kThreads = 128, kQuad = 4, kRun = 12, kBlockTokens = kRun * kThreads / 32;

struct Params {
  Divisor channel_tiles, token_tiles;
  int channel_bits;  // For AnyLayout: the logarithm of the channels in a tile.
  Operands op;
};

struct Tile {
  uint32_t row, tokens, channels;  // Which of x's rows, and which tile along each of its axes.
};

__device__ __forceinline__ Tile Locate(const Params& params) {
  const auto [outer, channels] = params.channel_tiles.Divide(blockIdx.x);
  const auto [row, tokens] = params.token_tiles.Divide(outer);
  return {row, tokens, channels};
}

// For contiguous channels, one dtype, and a width of at most kWindow.
template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 2 ? 6 : 3)
    ChannelsLast(const __grid_constant__ Params params) {
  __shared__ Vector<float, kQuad> table[kWindow + 1][kThreads / kQuad];  // The taps, then the bias.
  const Operands& op = params.op;
  const Tile tile = Locate(params);
  const uint32_t lane = threadIdx.x % 32, channel = tile.channels * kThreads + kQuad * lane;
  const uint32_t first = tile.tokens * kBlockTokens + threadIdx.x / 32 * kRun;
  const uint32_t first_tap = kWindow - op.width;
  AwaitPreviousKernel();

  // Input i is token first + i - 3. A negative token wraps, and is then out of range too.
  QuadWords<T> inputs[kRun + kWindow - 1] = {};
  const char* x = op.x.At(tile.row, channel, first) - (kWindow - 1) * op.x.strides[2];
#pragma unroll
  for (uint32_t i = 0; i < kRun + kWindow - 1; ++i, x += op.x.strides[2]) {
    if (channel < op.dim && first + i - (kWindow - 1) < op.tokens) {
      inputs[i] = *reinterpret_cast<const QuadWords<T>*>(x);
    }
  }
  if (const uint32_t own = tile.channels * kThreads + threadIdx.x; own < op.dim) {
    uint32_t fetched[kWindow + 1] = {};
#pragma unroll
    for (uint32_t k = 0; k < kWindow; ++k) {
      if (k >= first_tap)
        fetched[k] = FetchFloat(op.weight.At(own, k - first_tap), op.weight.dtype);
    }
    if (op.bias) fetched[kWindow] = FetchFloat(op.bias.At(own), op.bias.dtype);
#pragma unroll
    for (int k = 0; k <= kWindow; ++k) {
      table[k][threadIdx.x / kQuad].values[threadIdx.x % kQuad] =
          DecodeFloat(fetched[k], k < kWindow ? op.weight.dtype : op.bias.dtype);
    }
  }
  __syncthreads();
  if (channel >= op.dim) return;

  Vector<float, kQuad> taps[kWindow + 1];
#pragma unroll
  for (int k = 0; k <= kWindow; ++k) taps[k] = table[k][lane];
  char* out = op.out.At(tile.row, channel, first);
  const auto convolve = [&](uint32_t skipped_taps, bool silu) {
    Vector<float, kQuad> window[kWindow];
#pragma unroll
    for (uint32_t k = 1; k < kWindow; ++k) window[k] = FromWords<T>(inputs[k - 1]);
#pragma unroll
    for (uint32_t t = 0; t < kRun; ++t, out += op.out.strides[2]) {
      Vector<float, kQuad> sums = taps[kWindow];
#pragma unroll
      for (uint32_t k = 0; k < kWindow; ++k) {
        window[k] = k + 1 < kWindow ? window[k + 1] : FromWords<T>(inputs[t + k]);
#pragma unroll
        for (int c = 0; c < kQuad; ++c) {
          float& sum = sums.values[c];
          if (k >= skipped_taps) sum = fmaf(taps[k].values[c], window[k].values[c], sum);
        }
      }
#pragma unroll
      for (float& sum : sums.values) sum = silu ? Silu(sum) : sum;
      if (first + t < op.tokens) *reinterpret_cast<QuadWords<T>*>(out) = ToWords<T>(sums);
    }
  };
  // Mamba's own case gets a copy with no conditions in it.
  first_tap == 0 && op.silu ? convolve(0, true) : convolve(first_tap, op.silu);
}

// A tile is 32 neighbouring channels or tokens, whichever lie side by side in x, by 4 of the other.
// Each thread repeats that kRun times along the tokens.
__global__ void __launch_bounds__(kThreads) AnyLayout(const __grid_constant__ Params params) {
  const Operands& op = params.op;
  const Tile tile = Locate(params);
  const uint32_t near = threadIdx.x % 32, far = threadIdx.x / 32;
  const bool channels_near = params.channel_bits == 5;
  const uint32_t channel = (tile.channels << params.channel_bits) + (channels_near ? near : far);
  const uint32_t step = kThreads >> params.channel_bits;
  const uint32_t first = tile.tokens * kRun * step + (channels_near ? far : near);
  AwaitPreviousKernel();
  if (channel >= op.dim) return;

  const float bias = op.bias ? LoadFloat(op.bias.At(channel), op.bias.dtype, 0) : 0.f;
  float sums[kRun];
#pragma unroll
  for (float& sum : sums) sum = bias;
#pragma unroll 1
  for (uint32_t k = 0; k < op.width; ++k) {
    const uint32_t tap = FetchFloat(op.weight.At(channel, k), op.weight.dtype);
    uint32_t inputs[kRun] = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const uint32_t token = first + i * step + k + 1 - op.width;
      if (token < op.tokens) inputs[i] = FetchFloat(op.x.At(tile.row, channel, token), op.x.dtype);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      sums[i] =
          fmaf(DecodeFloat(tap, op.weight.dtype), DecodeFloat(inputs[i], op.x.dtype), sums[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (first + i * step >= op.tokens) continue;
    StoreFloat(op.out.At(tile.row, channel, first + i * step), op.out.dtype, 0,
               op.silu ? Silu(sums[i]) : sums[i]);
  }
}

bool HasPackedChannels(const Strided<3>& tensor) {
  Strided<3> by_token = tensor;
  std::swap(by_token.strides[1], by_token.strides[2]);
  return by_token.RowsAlignedTo(kQuad * SizeOf(tensor.dtype));
}

template <auto Kernel>
void LaunchTiles(const Operands& op, int channel_bits, int tokens, Stream stream) {
  const Params params{Divisor(CeilDiv(op.dim, 1 << channel_bits)),
                      Divisor(CeilDiv(op.tokens, tokens)), channel_bits, op};
  const uint32_t rows = op.cu_seqlens ? 1 : op.sequences;
  Launch<Kernel>({rows * params.token_tiles.value() * params.channel_tiles.value(), kThreads},
                 params, stream);
}

}  // namespace

void LaunchPrompt(const Operands& op, Stream stream) {
  if (op.width <= kWindow && op.dim % kQuad == 0 && op.x.dtype == op.out.dtype &&
      HasPackedChannels(op.x) && HasPackedChannels(op.out)) {
    return WithFloatType(
        op.x.dtype, [&]<class T>(T) { LaunchTiles<ChannelsLast<T>>(op, 7, kBlockTokens, stream); });
  }
  const int channel_bits = op.x.strides[1] <= op.x.strides[2] ? 5 : 2;
  LaunchTiles<AnyLayout>(op, channel_bits, kRun * (kThreads >> channel_bits), stream);
}

}  // namespace warpkiln::causal_conv1d
