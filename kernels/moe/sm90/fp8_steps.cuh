// Multiplies steps of FP8 weights. A block quantises its own inputs, so no kernel has to do that.
#pragma once

#include "kernels/device/sm80/mma.cuh"
#include "kernels/moe/runs.cuh"
#include "kernels/moe/sm90/slab_ring.cuh"
#include "kernels/quantize/fp8_block.cuh"

namespace warpkiln::moe {

class Fp8Steps {
 public:
  static constexpr int kStepValues = kStepBytes, kScaleBytes = sizeof(float);
  static constexpr bool kHasGlobalScales = false;

  // The whole warp calls it.
  static __device__ __forceinline__ void Stage(const StreamLayout& layout, const InputRun& run) {
    constexpr int kValues = 16, kLanes = kFp8BlockSize / kValues;
    const auto values = run.is_float16
                            ? Convert<float>(BitCast<Vector<__half, kValues>>(run.values))
                            : Convert<float>(BitCast<Vector<__nv_bfloat16, kValues>>(run.values));
    const Fp8Scale scale(MaxOverLanes<kLanes>(AbsMax(values)));
    if (!run.exists) return;
    *reinterpret_cast<Packet*>(run.group + run.member * layout.pitch + run.k) =
        BitCast<Packet>(scale.Quantize(values));
    float* scales = reinterpret_cast<float*>(run.group + layout.scales);
    if (run.k % kStepValues == 0)
      scales[run.k / kStepValues * kGroupColumns + run.member] = scale.value();
  }

  // As a slab starts. `column` is this thread's, among the inputs of `group`.
  __device__ Fp8Steps(const StreamLayout& layout, const char* group, int column, int first_step,
                      const StreamWeights&, int /*expert*/, int /*row*/)
      : codes_(group + column * layout.pitch + first_step * kStepValues +
               sm90::LaneIndex() % 4 * 16),
        scales_(reinterpret_cast<const float2*>(group + layout.scales) +
                first_step * kGroupColumns / 2 + sm90::LaneIndex() % 4) {}

  __device__ __forceinline__ void Multiply(SlabRing<kScaleBytes>& ring, float (&sum)[4]) {
    const StepWeights weights = ring.Take();
    Packet tokens[2];
    float b_scale[2];
    for (int i : {0, 1}) {
      tokens[i] = *reinterpret_cast<const Packet*>(codes_ + 64 * i);
      b_scale[i] = *reinterpret_cast<const float*>(weights.scales + 8 * i * kScaleSlotBytes);
    }
    const float2 a_scale = *scales_;
    codes_ += kStepValues, scales_ += kGroupColumns / 2;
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
  const char* codes_;
  const float2* scales_;
};

}  // namespace warpkiln::moe
