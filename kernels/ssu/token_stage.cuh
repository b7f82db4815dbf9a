// Everything that is not the state: a block decodes its inputs once, into float32 in shared
// memory, and turns sums into outputs at the end. Dtypes, strides and optional arguments are all
// run-time values here, which leaves the loops over the state with none of them.
#pragma once

#include "kernels/device/activation.cuh"
#include "kernels/ssu/quad.cuh"
#include "kernels/ssu/sequence.cuh"

namespace warpkiln::ssu {

// One token's part of the stage. All but step, b and c have a value for each row of the tile.
struct StagedToken {
  char* base;
  const StageLayout& layout;

  template <class T = float>
  __device__ T* At(int offset) const {
    return reinterpret_cast<T*>(base + offset);
  }
  __device__ Step& step() const { return *At<Step>(layout.step); }
  __device__ Quad* b() const { return At<Quad>(layout.b); }
  __device__ Quad* c() const { return At<Quad>(layout.c); }
  // exp(dt' * A), or dt' * log2(e) if the decay is not one number for a head.
  __device__ float* decay() const { return At(layout.decay); }
  __device__ float* input() const { return At(layout.input); }  // dt' * x
  __device__ float* skip() const { return At(layout.skip); }    // D * x
  __device__ float* gate() const { return At(layout.gate); }    // silu(z)
  __device__ float* sums(int partial) const {
    return At(layout.sums) + partial * layout.sum_stride;
  }
};

template <int kCount>
__device__ __forceinline__ Vector<float, kCount>& VectorAt(float* values) {
  return *reinterpret_cast<Vector<float, kCount>*>(values);
}

// With kEvenQuadsFirst, B and C are stored so that lanes which each need two neighbouring quads
// read them without bank conflicts.
template <bool kDecayPerHead, bool kEvenQuadsFirst>
class TokenStage {
 public:
  // The block's first `threads` threads use it: a power of two, from 64.
  __device__ TokenStage(const Operands& op, const StageLayout& layout, const Tile& tile,
                        char* shared, uint32_t threads)
      : op_(op), layout_(layout), tile_(tile), shared_(shared), threads_(threads) {}

  __device__ StagedToken operator[](uint32_t t) const {
    return {shared_ + t * layout_.token_bytes, layout_};
  }

  // The three jobs start at different warps. In a small tile they then run side by side, and the
  // block waits for memory once.
  __device__ void Load(Tokens tokens) const {
    ForRowQuads(tokens, threadIdx.x, [&](const RowQuad& at) { LoadTerms(at); });
    ForRowQuads(tokens, (threadIdx.x - 32) & (threads_ - 1),
                [&](const RowQuad& at) { LoadGates(at); });
#pragma unroll 1
    for (uint32_t i = threadIdx.x ^ (threads_ - 32); i < tokens.count << layout_.lane_bits;
         i += threads_) {
      const uint32_t t = i >> layout_.lane_bits, lane = i - (t << layout_.lane_bits);
      if (lane * kLaneColumns < op_.dstate) LoadProjections((*this)[t], tokens.first + t, lane);
    }
  }

  // `tokens` are some of the sequence's, which starts from slot `source`.
  __device__ void PlanSteps(Tokens tokens, Tokens sequence, int source) const {
    if (const uint32_t t = threads_ - 1 - threadIdx.x; t < tokens.count) {
      (*this)[t].step() =
          PlanStep(op_, tile_.sequence, source, tokens.first - sequence.first + t, sequence.count);
    }
  }

  // Adds up each row's partial sums, in order, and writes the output.
  __device__ void WriteOutput(Tokens tokens) const {
    ForRowQuads(tokens, threadIdx.x, [&](const RowQuad& at) {
      Quad result = {};
#pragma unroll 4
      for (int p = 0; p < layout_.partials; ++p) {
        const Quad partial = VectorAt<4>(at.staged.sums(p) + at.row);
#pragma unroll
        for (int i = 0; i < 4; ++i) result.values[i] += partial.values[i];
      }
      const Quad skip = VectorAt<4>(at.staged.skip() + at.row);
      const Quad gate = VectorAt<4>(at.staged.gate() + at.row);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        result.values[i] = (result.values[i] + skip.values[i]) * gate.values[i];
      }
      StoreQuad(op_.out, result, tile_.sequence, at.token, at.head, at.channel);
    });
  }

 private:
  // Four rows of one head, at one token.
  struct RowQuad {
    StagedToken staged;
    uint32_t row;  // In the tile.
    uint32_t token, head, channel;
  };

  template <class Body>
  __device__ void ForRowQuads(Tokens tokens, uint32_t first, Body body) const {
    const int bits = layout_.row_quad_bits;
#pragma unroll 1
    for (uint32_t i = first; i < tokens.count << bits; i += threads_) {
      const uint32_t t = i >> bits, row = 4 * (i - (t << bits));
      const auto [head, channel] = op_.dim.Divide(tile_.first_row + row);
      if (row < tile_.rows) body(RowQuad{(*this)[t], row, tokens.first + t, head, channel});
    }
  }

  __device__ void LoadTerms(const RowQuad& at) const {
    const Packet x = FetchQuad(op_.x, tile_.sequence, at.token, at.head, at.channel);
    Quad steps, decays;
    if constexpr (kDecayPerHead) {
      const uint32_t dt = FetchFloat(op_.dt.At(tile_.sequence, at.token, at.head), op_.dt.dtype);
      const uint32_t a = FetchFloat(op_.a.At(at.head), op_.a.dtype);
      const uint32_t bias =
          op_.dt_bias ? FetchFloat(op_.dt_bias.At(at.head), op_.dt_bias.dtype) : 0;
      float step = DecodeFloat(dt, op_.dt.dtype) + DecodeFloat(bias, op_.dt_bias.dtype);
      if (op_.softplus) step = Softplus(step);
      const float decay = Exp2(step * kLog2E * DecodeFloat(a, op_.a.dtype));
      steps = {{step, step, step, step}};
      decays = {{decay, decay, decay, decay}};
    } else {
      const Packet dt = FetchQuad(op_.dt, tile_.sequence, at.token, at.head, at.channel);
      const Packet bias = op_.dt_bias ? FetchQuad(op_.dt_bias, at.head, at.channel) : Packet{};
      const Quad biases = DecodeQuad(op_.dt_bias, bias);
      steps = DecodeQuad(op_.dt, dt);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        steps.values[i] += biases.values[i];
        if (op_.softplus) steps.values[i] = Softplus(steps.values[i]);
        decays.values[i] = steps.values[i] * kLog2E;
      }
    }
    Quad inputs = DecodeQuad(op_.x, x);
#pragma unroll
    for (int i = 0; i < 4; ++i) inputs.values[i] *= steps.values[i];
    VectorAt<4>(at.staged.decay() + at.row) = decays;
    VectorAt<4>(at.staged.input() + at.row) = inputs;
  }

  __device__ void LoadGates(const RowQuad& at) const {
    Packet x = {}, d = {}, z = {};
    if (op_.d) {
      x = FetchQuad(op_.x, tile_.sequence, at.token, at.head, at.channel);
      d = FetchQuad(op_.d, at.head, at.channel);
    }
    Quad gates = {{1.f, 1.f, 1.f, 1.f}};
    if (op_.z) {
      z = FetchQuad(op_.z, tile_.sequence, at.token, at.head, at.channel);
      gates = DecodeQuad(op_.z, z);
#pragma unroll
      for (float& gate : gates.values) gate = Silu(gate);
    }
    Quad skips = DecodeQuad(op_.x, x);
    const Quad weights = DecodeQuad(op_.d, d);
#pragma unroll
    for (int i = 0; i < 4; ++i) skips.values[i] *= weights.values[i];
    VectorAt<4>(at.staged.skip() + at.row) = skips;
    VectorAt<4>(at.staged.gate() + at.row) = gates;
  }

  // The two quads of B and of C that `lane` of a row works on.
  __device__ void LoadProjections(const StagedToken& staged, uint32_t token, uint32_t lane) const {
    const uint32_t lanes = op_.dstate / kLaneColumns;
    Packet b[2], c[2];
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const uint32_t column = 4 * (kEvenQuadsFirst ? 2 * lane + q : q * lanes + lane);
      b[q] = FetchQuad(op_.b, tile_.sequence, token, tile_.group, column);
      c[q] = FetchQuad(op_.c, tile_.sequence, token, tile_.group, column);
    }
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      staged.b()[q * lanes + lane] = DecodeQuad(op_.b, b[q]);
      staged.c()[q * lanes + lane] = DecodeQuad(op_.c, c[q]);
    }
  }

  const Operands& op_;
  const StageLayout& layout_;
  const Tile tile_;
  char* const shared_;
  const uint32_t threads_;
};

}  // namespace warpkiln::ssu
