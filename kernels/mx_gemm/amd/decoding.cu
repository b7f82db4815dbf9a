// For bfloat16 activations, and for any on gfx942, which has no scaled instruction. Each wave
// decodes and scales its weights on their way from LDS, and multiplies in bfloat16.
#include "kernels/mx_gemm/amd/product.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

template <Format kB>
struct Decoding : MxProduct<Format::kBFloat16, kB, 64> {
  using B = amd::Fragment<Side::kB, Format::kBFloat16>;
  static constexpr int kRun = B::Layout::kRun, kPairBits = 2 * BitsOf(kB);
  static constexpr int kRunBytes = kRun * BitsOf(kB) / 8;

  static __device__ float2 DecodePair(uint16_t codes) {
    if (kB == Format::kE2M1) return {DecodeE2M1(codes), DecodeE2M1(codes >> 4)};
    return DecodeFp8Pair(codes, kB == Format::kE4M3 ? MxFormat::kE4M3 : MxFormat::kE5M2);
  }

  static __device__ __forceinline__ B Decode(const auto& stage, int k) {
    B b;
#pragma unroll
    for (int part = 0; part < B::kParts; ++part) {
#pragma unroll
      for (int first = 0; first < B::Layout::kValues; first += kRun) {
        const auto [row, col] = B::At(threadIdx.x, part, first);
        const float scale = DecodeE8M0(stage.b_scales()[row] >> (k + col) / kMxBlockSize * 8);
        uint64_t codes = 0;
        memcpy(&codes, __builtin_assume_aligned(stage.b.At(row, k + col), kRunBytes), kRunBytes);
#pragma unroll
        for (int i = 0; i < kRun / 2; ++i) {
          const float2 pair = DecodePair(codes >> i * kPairBits);
          b.words[part][first / 2 + i] = PackPair<__nv_bfloat16>(pair.x * scale, pair.y * scale);
        }
      }
    }
    return b;
  }

  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Sum& sum) {
#pragma unroll 1
    for (int k = 0; k < Decoding::kDepth; k += B::Layout::kDepth) {
      amd::chip::Multiply(amd::LoadFragment<Side::kA>(stage.a, k), Decode(stage, k), sum);
    }
  }
};

Variant AmdDecodingVariant() {
  const auto launch = [](const Operands& op, const Schedule& schedule, Stream stream) {
    WithFormat(op.b_format.mx(),
               [&]<class B>(B) { amd::LaunchProduct<Decoding<B::value>>(op, schedule, stream); });
  };
  return amd::PipelineVariant("amd_decoding", launch, {.cost_us = 1});  // After the scaled one.
}

}  // namespace warpkiln::matmul::mx
