// Multiplies steps of FP8 weights. The warp quantises its tokens on the way, two at a time, so no
// kernel has to do that first.
#pragma once

#include "kernels/device/sm80/mma.cuh"
#include "kernels/moe/runs.cuh"
#include "kernels/moe/sm90/slab_ring.cuh"
#include "kernels/quantize/fp8_block.cuh"

namespace warpkiln::moe {

class Fp8Steps {
 public:
  struct Shared {
    alignas(16) char codes[kGroupColumns * kFp8BlockSize];
    float scales[kGroupColumns];
  };
  static constexpr int kSharedBytes = sizeof(Shared);
  static constexpr bool kHasGlobalScales = false;
  static constexpr int ColumnsOfPair(const StreamProduct&) { return 1; }

  __device__ Fp8Steps(const StreamProduct& p, const Cursor& first, char* shared)
      : p_(p), shared_(*reinterpret_cast<Shared*>(shared)) {
    Fetch(first);
  }

  // Adds the step that was fetched to `sum`, and fetches the tokens of `next`.
  __device__ __forceinline__ void Multiply(SlabRing& ring, const Cursor& next, float (&sum)[4]) {
    const int lane = sm90::LaneIndex();
    Quantize();
    Fetch(next);
    const StepWeights weights = ring.Take();
    Packet tokens[2];
    float b_scale[2];
    for (int i : {0, 1}) {
      tokens[i] = *reinterpret_cast<const Packet*>(Codes(lane / 4, lane % 4 * 16 + 64 * i));
      b_scale[i] = LoadFloat(weights.scales[i], p_.b_scale.first.dtype, 0);
    }
    const float2 a_scale = reinterpret_cast<const float2*>(shared_.scales)[lane % 4];
    ring.Refill();

    float products[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2, word = i / 2 * 2;
      const uint32_t *upper = weights.pieces[half][0].values + word,
                     *lower = weights.pieces[half][1].values + word;
      sm80::Mma<DType::kE4M3>(products[half], {upper[0], lower[0], upper[1], lower[1]},
                              tokens[half].values[word], tokens[half].values[word + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum[i] = fmaf((i % 2 ? a_scale.y : a_scale.x) * b_scale[i / 2],
                    products[0][i] + products[1][i], sum[i]);
    }
  }

 private:
  __device__ char* Codes(int token, int col) const {
    return shared_.codes + token * kFp8BlockSize + (col ^ token % 2 * 64);
  }

  // Half a warp for each token.
  __device__ __forceinline__ void Fetch(const Cursor& at) {
    if (at.done()) return;
    const PairGroup& group = at.group();
    const int lane = sm90::LaneIndex(), k = at.step() * kFp8BlockSize + lane % 16 * kRun;
    count_ = sm90::Uniform(group.count);
#pragma unroll
    for (int i = 0; i < kGroupColumns; i += 2) {
      if (i >= count_) break;
      const int input = group.inputs[min(i + lane / 16, count_ - 1)];
      const uint16_t* from = static_cast<const uint16_t*>(p_.a.data) + input * p_.a.row_stride + k;
      raw_[i / 2] = k < p_.k ? *reinterpret_cast<const Packet*>(from) : Packet{};
    }
  }

  __device__ __forceinline__ void Quantize() const {
    const int lane = sm90::LaneIndex();
#pragma unroll
    for (int i = 0; i < kGroupColumns; i += 2) {
      if (i >= count_) break;
      const Packet& raw = raw_[i / 2];
      const Run<float> values = p_.a_is_float16 ? Convert<float>(BitCast<Run<__half>>(raw))
                                                : Convert<float>(BitCast<Run<__nv_bfloat16>>(raw));
      const Fp8Scale scale(MaxOverLanes<16>(AbsMax(values)));
      const int token = i + lane / 16;
      *reinterpret_cast<uint2*>(Codes(token, lane % 16 * kRun)) =
          BitCast<uint2>(scale.Quantize(values));
      if (lane % 16 == 0) shared_.scales[token] = scale.value();
    }
  }

  const StreamProduct& p_;
  Shared& shared_;
  int count_;
  Packet raw_[kGroupColumns / 2];
};

}  // namespace warpkiln::moe
