// The four warps that prepare chunks. While the state's warps work on chunk i, they all load a
// later one, the last of them finds the decays of chunk i + 2, and the others the weights of chunk
// i + 1.
#pragma once

#include "kernels/device/prefetch.cuh"
#include "kernels/selective_scan/sm80/stage.cuh"

namespace warpkiln::selective_scan {

template <int kDstate>
class Helpers {
  static constexpr int kRowBytes = MmaLayout(kDstate, 0).projection_row;
  static constexpr int kC = MmaLayout(kDstate, 0).c, kX = MmaLayout(kDstate, 0).x;

 public:
  __device__ Helpers(const Operands& op, const MmaLayout& layout, const HeadTile& tile,
                     const Piece& piece)
      : op_(op), layout_(layout), tile_(tile), piece_(piece) {}

  __device__ void Run(int stages) const {
    const int chunks = CeilDiv(piece_.tokens.count, kChunkTokens), warp = threadIdx.x / 32;
    const float rate = kLog2E * LoadOrZero(op_.a, true, tile_.head);
    const float bias = LoadOrZero(op_.dt_bias, true, tile_.head);
    uint32_t dt = FetchStep(0);
    Stage loading(layout_.bytes, stages), arriving = loading, weighing = loading;
#pragma unroll 1
    for (int i = 1 - stages; i < chunks; ++i) {
      if (const int next = i + stages - 1; next < chunks) {
        if (warp == 3) PrefetchStep(next + 2);
        ForEachPacket(next, loading, sm80::CopyChunkOrZerosAsync<128>);
        loading.Advance();
      }
      sm80::CommitCopies();
      if (i + 1 >= 0 && i + 1 < chunks && warp < 3 && piece_.has_outputs) {
        FindWeights(weighing, warp);
        weighing.Advance();
      }
      if (i + 2 >= 0 && i + 2 < chunks) {
        if (warp == 3) {
          FindDecays(arriving.scalars(), i + 2, DecodeFloat(dt, op_.dt.dtype) + bias, rate);
          dt = FetchStep(i + 3);
        }
        AwaitCopies(stages - MmaLayout::kMinStages);
        if (op_.x.dtype == DType::kFloat16) ForEachPacket(i + 2, arriving, ToBFloat16);
        arriving.Advance();
      }
      if (i >= -2) HandOver();
    }
  }

 private:
  // States and weights may leave the range of float16, and an mma's operands share one type.
  static __device__ void ToBFloat16(uint32_t at, const char*, bool) {
    Fragment words;
    sm80::LoadWords(at, words);
#pragma unroll
    for (uint32_t& word : words) {
      const float2 pair = __half22float2(BitCast<__half2>(word));
      word = Round(pair.x, pair.y);
    }
    sm80::StoreChunk(at, words);
  }

  static __device__ void AwaitCopies(int pending) {
    static_assert(MmaLayout::kMaxStages - MmaLayout::kMinStages == 3);
    if (pending == 0) sm80::AwaitCopies<0>();
    if (pending == 1) sm80::AwaitCopies<1>();
    if (pending == 2) sm80::AwaitCopies<2>();
    sm80::AwaitCopies<3>();
  }

  // Calls body(shared address, global address, whether it exists) for this thread's share of a
  // chunk's B, C and x, in packets of 16 bytes.
  template <class Body>
  __device__ void ForEachPacket(uint32_t chunk, const Stage& stage, Body body) const {
    const uint32_t first = piece_.tokens.first + chunk * kChunkTokens;
    const uint32_t count = piece_.tokens.count - chunk * kChunkTokens;
    const auto projection = [&](const Strided<4>& tensor, uint32_t offset) {
      constexpr int kPackets = kDstate / 8, kStep = kHelperThreads / kPackets;
      const uint32_t token = threadIdx.x / kPackets, packet = threadIdx.x % kPackets;
      const char* from = tensor.At(tile_.sequence, first + token, tile_.group) + 16 * packet;
      const uint32_t to = stage.address() + offset + token * kRowBytes + 16 * packet;
#pragma unroll
      for (int t = 0; t < kChunkTokens; t += kStep, from += kStep * tensor.strides[1]) {
        body(to + t * kRowBytes, from, token + t < count && 8 * packet < op_.dstate);
      }
    };
    const uint32_t token = threadIdx.x / 4;
    const char* const x = op_.x.At(tile_.sequence, first + token, tile_.head, tile_.first_channel);
#pragma unroll 1
    for (uint32_t at = threadIdx.x % 4 * 16; at + 16 < layout_.x_row; at += 64) {
      body(stage.address() + kX + token * layout_.x_row + at, x + at,
           token < count && at < 2 * tile_.rows);
    }
    projection(op_.b, MmaLayout::b);
    if (piece_.has_outputs) projection(op_.c, kC);
  }

  // Each lane has one token of a chunk.
  __device__ bool HasToken(uint32_t chunk) const {
    return chunk * kChunkTokens + threadIdx.x % 32 < piece_.tokens.count;
  }
  __device__ const char* StepAddress(uint32_t chunk) const {
    const uint32_t token = piece_.tokens.first + chunk * kChunkTokens + threadIdx.x % 32;
    return op_.dt.At(tile_.sequence, token, tile_.head);
  }
  __device__ uint32_t FetchStep(uint32_t chunk) const {
    return HasToken(chunk) ? FetchFloat(StepAddress(chunk), op_.dt.dtype) : 0;
  }
  __device__ void PrefetchStep(uint32_t chunk) const {
    if (HasToken(chunk)) PrefetchLine(StepAddress(chunk));
  }

  __device__ void FindDecays(Scalars& scalars, uint32_t chunk, float biased, float rate) const {
    const uint32_t lane = threadIdx.x % 32;
    const float step = HasToken(chunk) ? TimeStep(op_, biased) : 0.f;
    const float exponent = SumUpToThisLane(HasToken(chunk) ? Exponent(step, rate) : 0.f);
    scalars.steps[lane] = step;
    scalars.exponents[lane] = exponent;
    scalars.from_start[lane] = Exp2(exponent);
    scalars.to_end[lane] = step * Exp2(FromLane(exponent, kChunkTokens - 1, 32) - exponent);
  }

  // What x of token s adds to the output of token t >= s is (C[t] . B[s]) * decay * dt'[s]. Of the
  // four blocks of 16 x 16 such weights, one is all zeros. Each is stored as mma.sync's `a`.
  __device__ void FindWeights(const Stage& stage, int block) const {
    const uint32_t first_t = block > 0 ? 16 : 0, first_s = block > 1 ? 16 : 0;
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t c_rows = stage.address() + kC + first_t * kRowBytes + DownFirst(kRowBytes);
    const uint32_t b_rows =
        stage.address() + MmaLayout::b + first_s * kRowBytes + AcrossFirst(kRowBytes);
    float sums[2][2][4] = {};  // Even and odd steps are apart, which halves the chain.
#pragma unroll
    for (int k = 0; k < kDstate / 16; ++k) {
      Fragment c, b;
      sm80::LoadMatrices(c_rows + 32 * k, c);
      sm80::LoadMatrices(b_rows + 32 * k, b);
      Mma(sums[k % 2][0], c, b[0], b[1]);
      Mma(sums[k % 2][1], c, b[2], b[3]);
    }
    const Scalars& scalars = stage.scalars();
    Packet weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t t = first_t + lane / 4 + i % 2 * 8, s = first_s + lane % 4 * 2 + i / 2 * 8;
      const auto steps = reinterpret_cast<const Vector<float, 2>&>(scalars.steps[s]);
      const auto exponents = reinterpret_cast<const Vector<float, 2>&>(scalars.exponents[s]);
      float pair[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float product = sums[0][i / 2][i % 2 * 2 + j] + sums[1][i / 2][i % 2 * 2 + j];
        const float decay = Exp2(scalars.exponents[t] - exponents.values[j]);
        pair[j] = s + j <= t ? product * (decay * steps.values[j]) : 0.f;
      }
      weights.values[i] = Round(pair[0], pair[1]);
    }
    stage.At<Packet>(MmaLayout::weights + 512 * block + 16 * lane) = weights;
  }

  const Operands& op_;
  const MmaLayout& layout_;
  const HeadTile& tile_;
  const Piece& piece_;
};

}  // namespace warpkiln::selective_scan
