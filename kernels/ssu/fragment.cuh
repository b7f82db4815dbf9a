// One thread's part of the state, in registers: a few columns of a few neighbouring rows.
#pragma once

#include "kernels/ssu/token_stage.cuh"

namespace warpkiln::ssu {

// For __launch_bounds__. For an int16 state, and for any from sm_110 on, ptxas spills to gain
// occupancy unless it is told that two blocks an SM will do.
template <class State>
#if __CUDA_ARCH__ >= 1100
inline constexpr int kMinBlocks = 2;
#else
inline constexpr int kMinBlocks = std::is_same_v<State, int16_t> ? 2 : 0;
#endif

// The values of B and C in one thread's columns.
struct Projections {
  float b[kLaneColumns], c[kLaneColumns];
};

// Where the first of a fragment's rows is stored, and how far apart the rows are, in bytes.
struct RowAddress {
  char* values;
  int64_t stride;
  char* scale = nullptr;
  int64_t scale_stride = 0;
};

template <class State, int kRows, int kWidth = kLaneColumns>
class Fragment {
  static constexpr bool kScaled = std::is_same_v<State, int16_t>;
  static constexpr int kColumns = kPacketColumns<State>;
  static constexpr int kPackets = kWidth / kColumns;

 public:
  template <bool kDecayPerHead>
  using Stage = TokenStage<kDecayPerHead, kPackets == 1>;

  struct Fetched {
    Packet packets[kRows][kPackets];
    float scales[kRows];
  };

  // The thread whose index is `thread` among those that share `rows` rows. It is idle if they do
  // not reach it, or if dstate is no power of two and has no columns left for it.
  __device__ Fragment(uint32_t thread, int lane_bits, uint32_t dstate, uint32_t rows)
      : lane(thread & ((1 << lane_bits) - 1)),
        row((thread >> lane_bits) * kRows),
        active(row < rows && lane * kWidth < dstate),
        lanes_(dstate / kWidth),
        lane_bits_(lane_bits) {}

  // The column of this thread's i-th value. Neighbouring lanes hold neighbouring packets.
  __device__ uint32_t Column(int i) const {
    return (i / kColumns * lanes_ + lane) * kColumns + i % kColumns;
  }

  // Fetch, Decode and Advance are for active threads.
  template <bool kGlobal = true>
  __device__ Fetched Fetch(RowAddress from) const {
    Fetched fetched;
    const char* packets = from.values + lane * sizeof(Packet);
#pragma unroll
    for (int r = 0; r < kRows; ++r, packets += from.stride, from.scale += from.scale_stride) {
#pragma unroll
      for (int p = 0; p < kPackets; ++p) {
        const Packet* packet = reinterpret_cast<const Packet*>(packets) + p * lanes_;
        fetched.packets[r][p] = kGlobal ? LoadStreaming(packet) : *packet;
      }
      fetched.scales[r] = kScaled ? *reinterpret_cast<const float*>(from.scale) : 1.f;
    }
    return fetched;
  }

  __device__ void Decode(const Fetched& fetched) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int p = 0; p < kPackets; ++p) {
        Unpack<State>(fetched.packets[r][p], fetched.scales[r], &state_[r][p * kColumns]);
      }
    }
  }

  // Applies one token, and returns this thread's part of each row's sum of state * C.
  // inputs are each row's dt' * x, and decay(r, i) is exp(dt' * A) for one value.
  template <class Decay>
  __device__ Vector<float, kRows> Advance(const Projections& projections,
                                          const Vector<float, kRows>& inputs, Decay decay) {
    Vector<float, kRows> sums = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        state_[r][i] = fmaf(inputs.values[r], projections.b[i], state_[r][i] * decay(r, i));
        sums.values[r] = fmaf(state_[r][i], projections.c[i], sums.values[r]);
      }
    }
    return sums;
  }

  // The same for a staged token. decay(staged decay, r, i) finishes what the stage began.
  template <class Decay>
  __device__ Vector<float, kRows> Advance(const StagedToken& token, uint32_t tile_row,
                                          Decay decay) {
    const Quad b[] = {token.b()[lane], token.b()[lanes_ + lane]};
    const Quad c[] = {token.c()[lane], token.c()[lanes_ + lane]};
    Projections projections;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      projections.b[i] = b[i / 4].values[i % 4];
      projections.c[i] = c[i / 4].values[i % 4];
    }
    const auto decays = VectorAt<kRows>(token.decay() + tile_row);
    const auto inputs = VectorAt<kRows>(token.input() + tile_row);
    return Advance(projections, inputs,
                   [&](int r, int i) { return decay(decays.values[r], r, i); });
  }

  // Idle threads call it too. `sequence_row` keys the noise.
  __device__ void Store(RowAddress to, uint32_t sequence_row, bool stochastic, uint32_t key) const {
    float scales[kRows] = {};
    if constexpr (kScaled) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        uint32_t largest = 0;
#pragma unroll
        for (int i = 0; active && i < kWidth; ++i) {
          largest = max(largest, MagnitudeBits(state_[r][i]));
        }
        scales[r] = Int16Scale(MaxOverLanes(largest, 1 << lane_bits_));
      }
    }
    if (!active) return;
    WithStochastic<State>(stochastic, [&](auto noisy) {
      char* packets = to.values + lane * sizeof(Packet);
#pragma unroll
      for (int r = 0; r < kRows; ++r, packets += to.stride, to.scale += to.scale_stride) {
        const RowFormat format{scales[r], noisy, Absorb(key, sequence_row + r)};
#pragma unroll
        for (int p = 0; p < kPackets; ++p) {
          const int i = p * kColumns;
          StoreStreaming(reinterpret_cast<Packet*>(packets) + p * lanes_,
                         Pack<State>(&state_[r][i], format, Column(i)));
        }
        // Every lane writes it, so that each can read it back with no barrier.
        if (kScaled) *reinterpret_cast<float*>(to.scale) = scales[r];
      }
    });
  }

  const uint32_t lane, row;
  const bool active;

 private:
  const uint32_t lanes_;
  const int lane_bits_;
  float state_[kRows][kWidth];
};

// Two or four neighbouring lanes trade their sums of as many rows. Lane l ends with the sum, over
// those lanes, of row l % kRows.
template <int kRows>
__device__ __forceinline__ float TradeSums(const Vector<float, kRows>& sums, uint32_t lane) {
  const auto trade = [lane](float low, float high, int bit) {
    return (lane & bit ? high : low) + ExchangeLanes(lane & bit ? low : high, bit);
  };
  const float* s = sums.values;
  const float first_pair = trade(s[0], s[1], 1);
  if constexpr (kRows == 2) {
    return first_pair;
  } else {
    return trade(first_pair, trade(s[2], s[3], 1), 2);
  }
}

// These take rows by their number in the sequence, so the rows of all heads are evenly spaced.
__device__ __forceinline__ RowAddress InState(const Operands& op, int slot, uint32_t row) {
  return {op.state.At(slot, 0, row), op.state.strides[2], op.scale.At(slot, 0, row),
          op.scale.strides[2]};
}

__device__ __forceinline__ RowAddress InHistory(const Operands& op, int entry, uint32_t t,
                                                uint32_t row) {
  return {op.history.At(entry, t, 0, row), op.history.strides[3],
          op.history_scale.At(entry, t, 0, row), op.history_scale.strides[3]};
}

}  // namespace warpkiln::ssu
