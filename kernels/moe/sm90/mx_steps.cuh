// Multiplies steps of MX or NVFP4 weights. A sum does not care about the order of K, so a thread
// takes neighbouring weights with their scale, and the inputs are staged in the order that suits.
#pragma once

#include "kernels/device/sm80/mma.cuh"
#include "kernels/moe/sm90/slab_ring.cuh"
#include "kernels/mx_gemm/sm90/decode.cuh"

namespace warpkiln::moe {

// Sixteen neighbours of an input row, and where the row's columns lie in shared memory.
struct InputRun {
  Vector<Packet, 2> values;
  bool is_float16, exists;
  int k, member;
  char* group;
};

template <MxFormat kFormat>
class MxSteps {
 public:
  static constexpr int kStepValues = kStepBytes * ValuesPerByte(kFormat);
  static constexpr int kScaleBytes = kStepValues / BlockSizeOf(kFormat);
  static constexpr bool kHasGlobalScales = kFormat == MxFormat::kNvfp4;

  static __device__ __forceinline__ void Stage(const StreamLayout& layout, const InputRun& run) {
    if (!run.exists) return;
    // The packets that a quad loads together are neighbours.
    const int packet = run.k / 8, in_half = packet % (4 * kPackets);
    const int place = packet - in_half + in_half % kPackets * 4 + in_half / kPackets;
    char* to = run.group + (run.member << run.is_float16) * layout.pitch + place * sizeof(Packet);
#pragma unroll
    for (int i = 0; i < 2; ++i, to += 4 * sizeof(Packet)) {
      Packet leading = run.values.values[i], rest;
      if (run.is_float16) {
#pragma unroll
        for (int j = 0; j < 4; ++j) Split(leading.values[j], rest.values[j]);
        *reinterpret_cast<Packet*>(to + layout.pitch) = rest;
      }
      *reinterpret_cast<Packet*>(to) = leading;
    }
  }

  // As a slab starts. `column` and `row` are this thread's.
  __device__ MxSteps(const StreamLayout& layout, const char* group, int column, int first_step,
                     const StreamWeights& weights, int expert, int row)
      : tokens_(reinterpret_cast<const Packet*>(group + column * layout.pitch) +
                first_step * 8 * kPackets + sm90::LaneIndex() % 4) {
    for (int below : {0, 1}) {
      scale_offsets_[below] =
          reinterpret_cast<uintptr_t>(weights.Scales(expert, row + 8 * below)) % 4 +
          sm90::LaneIndex() % 4 * kPieceValues / kMxBlockSize * sizeof(Codes);
    }
  }

  __device__ __forceinline__ void Multiply(SlabRing<kScaleBytes>& ring, float (&sum)[4]) {
    const StepWeights weights = ring.Take();
    uint32_t codes[2];
    for (int half : {0, 1}) {
      const auto of = [&](int below) -> uint32_t {
        return *reinterpret_cast<const Codes*>(weights.scales + scale_offsets_[below] +
                                               8 * below * kScaleSlotBytes +
                                               half * kScaleBytes / 2);
      };
      codes[half] = of(0) | of(1) << 16;
    }
    ring.Refill();
    if (kFormat == MxFormat::kE2M1 &&
        __builtin_expect(matmul::mx::CanFold(codes[0] | codes[1]), true)) {
      MultiplyHalves<true>(weights, codes, sum);
    } else {
      MultiplyHalves<false>(weights, codes, sum);
    }
    tokens_ += 8 * kPackets;
  }

 private:
  using Codes = ScaleCodes<kFormat>;
  static constexpr int kPieceValues = kStepValues / 8;
  static constexpr int kPackets = kPieceValues / 8;  // Of a token, for a piece of weights.

  // Two float16s become their leading bits and the rest.
  static __device__ void Split(uint32_t& pair, uint32_t& rest) {
    const float2 values = __half22float2(BitCast<__half2>(pair));
    const float2 leading{float(__float2bfloat16_rz(values.x)),
                         float(__float2bfloat16_rz(values.y))};
    pair = PackPair<__nv_bfloat16>(leading.x, leading.y);
    rest = PackPair<__nv_bfloat16>(isfinite(values.x) ? values.x - leading.x : 0,
                                   isfinite(values.y) ? values.y - leading.y : 0);
  }

  // Two sums, so that each product need not wait for the one before.
  template <bool kFolded>
  __device__ __forceinline__ void MultiplyHalves(const StepWeights& weights,
                                                 const uint32_t (&codes)[2],
                                                 float (&sum)[4]) const {
    using namespace matmul::mx;
    float other[4] = {};
#pragma unroll
    for (int at = 0; at < 2 * kPackets; ++at) {
      const int half = at / kPackets, i = at % kPackets;
      const Packet b = tokens_[4 * at];
      sm90::Fragment fragments[2];
      DecodeEight<kFormat, kFolded>(weights.pieces[half][0].values + i * 4 / kPackets,
                                    weights.pieces[half][1].values + i * 4 / kPackets,
                                    FactorsOf<kFormat, kFolded>(codes[half], i / 2), fragments);
      sm80::Mma<DType::kBFloat16>(sum, fragments[0], b.values[0], b.values[1]);
      sm80::Mma<DType::kBFloat16>(other, fragments[1], b.values[2], b.values[3]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += other[i];
  }

  const Packet* tokens_;
  int scale_offsets_[2];  // In the two rows' slots.
};

}  // namespace warpkiln::moe
