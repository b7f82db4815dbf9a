// A warp that holds 16 rows of the state, or half of each, as the accumulators of mma.sync.
#pragma once

#include "kernels/selective_scan/sm80/stage.cuh"
#include "kernels/ssu/quad.cuh"

namespace warpkiln::selective_scan {

template <int kDstate>
class StateRows {
  static constexpr int kRowBytes = MmaLayout(kDstate, 0).projection_row;
  static constexpr int kC = MmaLayout(kDstate, 0).c, kX = MmaLayout(kDstate, 0).x;
  static constexpr int kRowWarps = MmaLayout::RowWarps(kDstate), kColumns = kDstate / kRowWarps;

 public:
  __device__ StateRows(const Operands& op, const MmaLayout& layout, const HeadTile& tile,
                       const Piece& piece)
      : op_(op),
        layout_(layout),
        tile_(tile),
        piece_(piece),
        first_((threadIdx.x - kHelperThreads) / (32 * kRowWarps) * MmaLayout::kWarpRows),
        first_column_(threadIdx.x / 32 % kRowWarps * kColumns),
        g_(threadIdx.x % 32 / 4),
        t_(threadIdx.x % 4),
        quad_(first_ + t_ % 2 * 8 + t_ / 2 * 4),
        state_(op, tile, piece, first_, first_column_) {}

  __device__ void Run(int stages, bool second_pass) {
    ssu::Quad skip_weights = {};
    if (op_.d && quad_ < tile_.rows) {
      skip_weights = DecodeQuad(op_.d, FetchQuad(op_.d, tile_.head, tile_.first_channel + quad_));
    }
    state_.Load(second_pass);
    HandOver();  // Chunk 0 has arrived,
    HandOver();  // and has its weights.

    float piece_decay = 1;
    Stage stage(layout_.bytes, stages);
#pragma unroll 1
    for (uint32_t done = 0; done < piece_.tokens.count; done += kChunkTokens, stage.Advance()) {
      // Channels as rows and tokens as columns.
      Fragment x[2];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        sm80::LoadMatrices<true>(
            stage.address() + kX + AcrossFirst(layout_.x_row) + 16 * k * layout_.x_row + 2 * first_,
            x[k]);
      }
      const float decay = stage.scalars().from_start[kChunkTokens - 1];
      piece_decay *= decay;
      float y[2][2][4] = {};
      if (piece_.has_outputs) FindOutputs(stage, x, y);
      Advance(stage, x, decay);
      if (piece_.has_outputs && first_column_ == 0) WriteOutputs(stage, done, y, skip_weights);
      state_.EndChunk(done + kChunkTokens);
      HandOver();
    }
    state_.EndPiece(piece_decay);
  }

 private:
  // Of B or C, for ldmatrix.
  __device__ uint32_t OwnColumns(const Stage& stage, int offset) const {
    return stage.address() + offset + DownFirst(kRowBytes) + 2 * first_column_;
  }

  // y[m][h] has tokens 16m to 16m + 15 as rows, and channels 8h to 8h + 7 as columns.
  __device__ void FindOutputs(const Stage& stage, const Fragment (&x)[2], float (&y)[2][2][4]) {
    // From the state that the chunk starts with.
#pragma unroll
    for (int k = 0; k < kColumns / 16; ++k) {
      Fragment state;
      state_.Pack(k, state);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        Fragment c;
        sm80::LoadMatrices(OwnColumns(stage, kC) + 16 * m * kRowBytes + 32 * k, c);
        Mma(y[m][0], c, state[0], state[2]);
        Mma(y[m][1], c, state[1], state[3]);
      }
    }
    if constexpr (kRowWarps > 1) AddHalves(stage, y);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      y[i / 8][i / 4 % 2][i % 4] *= stage.scalars().from_start[i / 8 * 16 + i % 4 / 2 * 8 + g_];
    }
    // From the chunk's own tokens.
#pragma unroll
    for (int block = 0; block < 3; ++block) {
      Fragment weights;
      sm80::LoadWords(stage.address() + MmaLayout::weights + 512 * block + threadIdx.x % 32 * 16,
                      weights);
      const Fragment& inputs = x[block > 1];
      Mma(y[block > 0][0], weights, inputs[0], inputs[2]);
      Mma(y[block > 0][1], weights, inputs[1], inputs[3]);
    }
  }

  // The warp with a row's first columns gets the sums over all of them.
  __device__ void AddHalves(const Stage& stage, float (&y)[2][2][4]) const {
    float* const sums = &stage.At<float>(layout_.sums) + first_ * kChunkTokens + threadIdx.x % 32;
#pragma unroll
    for (int i = 0; first_column_ > 0 && i < 16; ++i) sums[32 * i] = y[i / 8][i / 4 % 2][i % 4];
    asm volatile("barrier.sync 2, %0;" ::"r"(blockDim.x - kHelperThreads) : "memory");
#pragma unroll
    for (int i = 0; first_column_ == 0 && i < 16; ++i) y[i / 8][i / 4 % 2][i % 4] += sums[32 * i];
  }

  __device__ void Advance(const Stage& stage, const Fragment (&x)[2], float decay) {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) state_.values[i / 4][i % 4] *= decay;
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      Fragment inputs;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 weights =
            reinterpret_cast<const float2*>(stage.scalars().to_end)[8 * k + i / 2 * 4 + t_];
        const float2 pair = Widen(x[k][i]);
        inputs[i] = Round(pair.x * weights.x, pair.y * weights.y);
      }
#pragma unroll
      for (int n = 0; n < kColumns / 16; ++n) {
        Fragment b;
        sm80::LoadMatrices<true>(OwnColumns(stage, MmaLayout::b) + 16 * k * kRowBytes + 32 * n, b);
        Mma(state_.values[2 * n], inputs, b[0], b[1]);
        Mma(state_.values[2 * n + 1], inputs, b[2], b[3]);
      }
    }
  }

  // Neighbouring lanes trade halves, so that each has four channels of a token, and a warp's store
  // fills whole sectors.
  __device__ void WriteOutputs(const Stage& stage, uint32_t done, const float (&y)[2][2][4],
                               const ssu::Quad& skip_weights) const {
    const bool odd = t_ % 2;
    ssu::Quad quads[4];  // Of tokens g, g + 8, g + 16 and g + 24.
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float low = y[i / 4][0][i % 4], high = y[i / 4][1][i % 4];
      const float got = ExchangeLanes(odd ? low : high, 1);
      quads[i / 2].values[i % 2] = odd ? got : low;
      quads[i / 2].values[i % 2 + 2] = odd ? high : got;
    }
    if (op_.d) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t x[2];
        sm80::LoadWords(stage.address() + kX + (8 * i + g_) * layout_.x_row + 2 * quad_, x);
        const float inputs[] = {Widen(x[0]).x, Widen(x[0]).y, Widen(x[1]).x, Widen(x[1]).y};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          quads[i].values[j] = fmaf(skip_weights.values[j], inputs[j], quads[i].values[j]);
        }
      }
    }

    const uint32_t token = piece_.tokens.first + done + g_, channel = tile_.first_channel + quad_;
    const uint32_t count = quad_ < tile_.rows ? piece_.tokens.count - done : 0;
    if (op_.z) {
      Packet z[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (8 * i + g_ >= count) continue;
        z[i] = FetchQuad(op_.z, tile_.sequence, token + 8 * i, tile_.head, channel);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const ssu::Quad gates = DecodeQuad(op_.z, z[i]);
#pragma unroll
        for (int j = 0; j < 4; ++j) quads[i].values[j] *= Silu(gates.values[j]);
      }
    }
    // The usual output gets a copy of the stores with no branches between them.
    if (op_.out.packed && op_.out.dtype == DType::kBFloat16) {
      char* out = op_.out.At(tile_.sequence, token, tile_.head) + 2 * channel;
#pragma unroll
      for (int i = 0; i < 4; ++i, out += 8 * op_.out.strides[1]) {
        const float* v = quads[i].values;
        const ssu::Pairs pairs = {{Round(v[0], v[1]), Round(v[2], v[3])}};
        if (8 * i + g_ < count) *reinterpret_cast<ssu::Pairs*>(out) = pairs;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (8 * i + g_ >= count) continue;
      StoreQuad(op_.out, quads[i], tile_.sequence, token + 8 * i, tile_.head, channel);
    }
  }

  const Operands& op_;
  const MmaLayout& layout_;
  const HeadTile& tile_;
  const Piece& piece_;
  const uint32_t first_;  // This warp's first row in the tile.
  const uint32_t first_column_;
  const uint32_t g_, t_;  // As in sm80/mma.cuh.
  const uint32_t quad_;  // The first of the four rows of the tile whose outputs this thread writes.
  StateFragment<kColumns> state_;
};

}  // namespace warpkiln::selective_scan
