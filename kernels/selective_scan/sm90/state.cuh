// The third warpgroup, which holds the state. Its x and y have channels as rows, and tokens as
// columns, so that the state and x are operands in registers.
#pragma once

#include "kernels/device/sm90/bulk.cuh"
#include "kernels/selective_scan/sm90/stage.cuh"

namespace warpkiln::selective_scan::hopper {

template <int kDstate>
class StateWarps {
  using Stage = hopper::Stage<kDstate>;
  using Inputs = Fragment[kTokens / 16];

 public:
  __device__ StateWarps(const Operands& op, const HeadTile& tile, const Piece& piece)
      : op_(op), tile_(tile), piece_(piece), state_(op, tile, piece, FirstRow()) {}

  __device__ void Load(bool second_pass) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t row = FirstRow() + sm90::LaneIndex() / 4 + 8 * i;
      skip_weights_[i] = LoadOrZero(op_.d, row < tile_.rows, tile_.head, tile_.first_channel + row);
    }
    state_.Load(second_pass);
  }

  __device__ void Run() {
    const float decay = PassSilentTokens();
    if (piece_.has_outputs) FindOutputs();
    state_.EndPiece(decay);
  }

 private:
  static __device__ uint32_t FirstRow() { return threadIdx.x % 128 / 32 * 16; }

  static __device__ float DecayOf(const Stage& stage) {
    return Exp2(stage.control().exponents[kTokens / 2 - 1].y);
  }

  // Returns their decay.
  __device__ float PassSilentTokens() {
    float total = 1;
    Stage stage;
#pragma unroll 1
    for (uint32_t done = 0; done < piece_.silent; done += kTokens, stage.Advance()) {
      stage.control().full.wait(stage.phase());
      if (piece_.has_outputs && done + kTokens >= piece_.silent) EndSilentTokens();
      ZeroTail(stage, done);
      const float decay = DecayOf(stage);
      total *= decay;
      Inputs x, inputs;
      LoadInputs(stage, x);
      Prepare(stage, x, decay, inputs);
      StartAdvance(stage, inputs);
      cute::warpgroup_wait<0>();
      PinState();
      stage.control().done.arrive();
    }
    return total;
  }

  __device__ void FindOutputs() {
    Stage stage(piece_.silent);
    uint32_t phase = 0;
#pragma unroll 1
    for (uint32_t done = piece_.silent; done < piece_.tokens.count; done += kTokens) {
      stage.control().full.wait(stage.phase());
      Sums y;
      Inputs x, inputs;
      const float decay = DecayOf(stage);
      StartFromState(stage, y);
      ZeroTail(stage, done);
      LoadInputs(stage, x);
      Prepare(stage, x, decay, inputs);
      StartAdvance(stage, inputs);
      sm90::AwaitProduct<1>(y);
      if (kDstate > 128) LoadInputs(stage, x);  // There were no registers to keep them.
      StartFromTokens(stage, x, y, phase);
      cute::warpgroup_wait<0>();
      PinState();
      StageOutputs(stage, y);
      stage.control().done.arrive();
      state_.EndChunk(done + kTokens);
      stage.Advance(), phase ^= 1;
    }
  }

  // The tokens past the end are another sequence's, and a NaN would survive a weight of zero.
  __device__ void ZeroTail(const Stage& stage, uint32_t done) const {
    const uint32_t token = piece_.tokens.count - done;
    if (token >= kTokens) return;
#pragma unroll 1
    for (uint32_t at = token * kRowBytes + threadIdx.x % 128 * 16; at < kBoxBytes; at += 128 * 16) {
#pragma unroll
      for (int box = 0; box <= Stage::kBoxes; ++box) {  // B follows x.
        *reinterpret_cast<uint4*>(stage.x() + box * kBoxBytes + at) = {};
      }
    }
    sm90::FenceForAsyncReads();
    sm90::SyncFirstThreads(128);
  }

  __device__ Sums& Box(int box) { return reinterpret_cast<Sums&>(state_.values[8 * box]); }
  __device__ void PinState() {
#pragma unroll
    for (int box = 0; box < Stage::kBoxes; ++box) sm90::PinRegisters(Box(box));
  }

  // Where this lane points to move the warp's channels of tokens 16k to 16k + 15.
  static __device__ uint32_t InputsAt(const Stage& stage, int k) {
    const uint32_t lane = sm90::LaneIndex();
    return PacketAt(stage.x(), lane % 8 + lane / 16 * 8, FirstRow() / 8 + lane / 8 % 2) +
           16 * k * kRowBytes;
  }
  static __device__ void LoadInputs(const Stage& stage, Inputs& x) {
#pragma unroll
    for (int k = 0; k < kTokens / 16; ++k) sm80::LoadMatrices<true>(InputsAt(stage, k), x[k]);
  }

  // y = state C^T, 128 columns at a time.
  __device__ void StartFromState(const Stage& stage, Sums& y) {
    const sm90::TileDescriptor c(stage.c());
#pragma unroll
    for (int first = 0; first < kDstate / 16; first += 8) {
      if (first > 0) sm90::AwaitProduct(y);
      PinState();
      Fragment state[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) state_.Pack(first + k, state[k]);
      PinFragments(state);
      cute::warpgroup_arrive();
#pragma unroll
      for (int k = 0; k < 8; ++k) Multiply(state[k], Columns(c, first + k), y, first + k > 0);
      cute::warpgroup_commit_batch();
    }
  }

  // state = state * decay + (x * dt' * the decay to the chunk's end) B, in two steps.
  __device__ void Prepare(const Stage& stage, const Inputs& x, float decay, Inputs& inputs) {
    PinState();
#pragma unroll
    for (int i = 0; i < kDstate / 2; ++i) state_.values[i / 4][i % 4] *= decay;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const SplitPair weights = stage.control().to_end[i / 2 * 4 + threadIdx.x % 4];
      inputs[i / 4][i % 4] = weights.Times(x[i / 4][i % 4]);
    }
    PinFragments(inputs);
    PinState();
  }
  __device__ void StartAdvance(const Stage& stage, const Inputs& inputs) {
    const sm90::TileDescriptor b(stage.b());
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kTokens / 16 * Stage::kBoxes; ++i) {
      const int k = i / Stage::kBoxes, box = i % Stage::kBoxes;
      Multiply<Major::MN>(inputs[k], (b + (box * kBoxBytes + 16 * k * kRowBytes)).bits(), Box(box));
    }
    cute::warpgroup_commit_batch();
  }

  // y = y * the decay from the chunk's start + D * x + x weights^T
  __device__ void StartFromTokens(const Stage& stage, Inputs& x, Sums& y, uint32_t phase) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float2 exponents = stage.control().exponents[i / 2 * 4 + threadIdx.x % 4];
      const float2 pair = Widen(x[i / 4][i % 4]);
      y[2 * i] = fmaf(y[2 * i], Exp2(exponents.x), skip_weights_[i % 2] * pair.x);
      y[2 * i + 1] = fmaf(y[2 * i + 1], Exp2(exponents.y), skip_weights_[i % 2] * pair.y);
    }
    const sm90::TileDescriptor weights(stage.weights());
    sm90::PinRegisters(y);
    stage.weights_full().wait(phase);
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kTokens / 16; ++k) Multiply(x[k], Columns(weights, k), y);
    cute::warpgroup_commit_batch();
  }

  // Each warp overwrites the part of x that only it has read.
  static __device__ void StageOutputs(const Stage& stage, Sums& y) {
    sm90::PinRegisters(y);
#pragma unroll
    for (int k = 0; k < kTokens / 16; ++k) {
      Fragment pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs[i] = Round(y[8 * k + 2 * i], y[8 * k + 2 * i + 1]);
      StoreMatrices<true>(InputsAt(stage, k), pairs);
    }
  }

  const Operands& op_;
  const HeadTile& tile_;
  const Piece& piece_;
  float skip_weights_[2];
  StateFragment<kDstate> state_;
};

}  // namespace warpkiln::selective_scan::hopper
