// Multiplies steps of Microscaling weights. A sum does not care about the order of K, so a thread
// takes neighbouring weights with their one scale, and loads the same values of its token itself.
#pragma once

#include "kernels/device/sm80/mma.cuh"
#include "kernels/moe/sm90/slab_ring.cuh"
#include "kernels/mx_gemm/sm90/decode.cuh"

namespace warpkiln::moe {

template <MxFormat kFormat>
class MxSteps {
 public:
  static constexpr int kSharedBytes = 0;
  static constexpr bool kHasGlobalScales = kFormat == MxFormat::kNvfp4;
  // The weights need bfloat16's range, so a float16 token is the sum of two bfloat16 columns.
  static constexpr int ColumnsOfPair(const StreamProduct& p) { return p.a_is_float16 ? 2 : 1; }

  __device__ MxSteps(const StreamProduct& p, const Cursor& first, char*) : p_(p) {
    Seek(first);
#pragma unroll
    for (int i = 0; i < kPackets; ++i) Fetch(0, i);
  }

  // Adds the step that was fetched to `sum`, and fetches the first tokens of `next`.
  __device__ __forceinline__ void Multiply(SlabRing& ring, const Cursor& next, float (&sum)[4]) {
    const StepWeights weights = ring.Take();
    uint32_t codes[2];
    for (int half : {0, 1}) {
      const int block = (sm90::LaneIndex() % 4 + 4 * half) * kPieceValues / kMxBlockSize;
      const auto of = [&](int row) {
        return reinterpret_cast<const ScaleCodes<kFormat>*>(weights.scales[row])[block];
      };
      codes[half] = of(0) | uint32_t{of(1)} << 16;
    }
    ring.Refill();
    const bool folds = kFormat == MxFormat::kE2M1 && matmul::mx::CanFold(codes[0] | codes[1]);
    if ((folds || kFormat == MxFormat::kNvfp4) && !p_.a_is_float16) {
      MultiplyHalves<true>(weights, codes, next, sum);
    } else {
      MultiplyHalves<false>(weights, codes, next, sum);
    }
  }

 private:
  static constexpr int kPieceValues = 16 * ValuesPerByte(kFormat);
  static constexpr int kPackets = kPieceValues / 8;  // Of a token, for a piece of weights.

  __device__ void Seek(const Cursor& at) {
    left_ = 0;
    if (at.done()) return;
    const PairGroup& group = at.group();
    const int lane = sm90::LaneIndex(), member = lane / 4 >> p_.a_is_float16;
    const int k = (at.step() * 8 + lane % 4) * kPieceValues;
    left_ = member < group.count ? p_.k - k : 0;
    from_ = static_cast<const uint16_t*>(p_.a.data) + group.inputs[member] * p_.a.row_stride + k;
  }

  __device__ void Fetch(int half, int i) {
    const int k = 4 * half * kPieceValues;
    tokens_[i] = k < left_ ? reinterpret_cast<const Packet*>(from_ + k)[i] : Packet{};
  }

  // The leading bits of two float16s for an even column, and the rest for an odd one.
  static __device__ uint32_t Split(uint32_t pair) {
    const float2 values = __half22float2(BitCast<__half2>(pair));
    const auto own = [](float value) {
      const float leading = float(__float2bfloat16_rz(value));
      return sm90::LaneIndex() / 4 % 2 == 0 ? leading : isfinite(value) ? value - leading : 0;
    };
    return PackPair<__nv_bfloat16>(own(values.x), own(values.y));
  }

  // Each packet of tokens is loaded as soon as the one before it has left its registers.
  template <bool kFolded>
  __device__ __forceinline__ void MultiplyHalves(const StepWeights& weights,
                                                 const uint32_t (&codes)[2], const Cursor& next,
                                                 float (&sum)[4]) {
    using namespace matmul::mx;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (half == 1) Seek(next);
#pragma unroll
      for (int i = 0; i < kPackets; ++i) {
        sm90::Fragment fragments[2];
        const uint32_t factors = FactorsOf<kFormat, kFolded>(codes[half], i / 2);
        DecodeEight<kFormat, kFolded>(weights.pieces[half][0].values + i * 4 / kPackets,
                                      weights.pieces[half][1].values + i * 4 / kPackets, factors,
                                      fragments);
        uint32_t (&b)[4] = tokens_[i].values;
        if (!kFolded && p_.a_is_float16) {
#pragma unroll
          for (uint32_t& pair : b) pair = Split(pair);
        }
        sm80::Mma<DType::kBFloat16>(sum, fragments[0], b[0], b[1]);
        sm80::Mma<DType::kBFloat16>(sum, fragments[1], b[2], b[3]);
        Fetch(1 - half, i);
      }
    }
  }

  const StreamProduct& p_;
  const uint16_t* from_;
  int left_;  // The values of this thread's token from there on.
  Packet tokens_[kPackets];
};

}  // namespace warpkiln::moe
