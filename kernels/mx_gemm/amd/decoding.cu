// For bfloat16 activations, and for any on gfx942, which has no scaled instruction. Each wave
// decodes and scales its weights on their way from LDS, and multiplies in bfloat16.
#include "kernels/mx_gemm/amd/product.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

constexpr int kDecodingDepth = 64;

template <Format kB>
struct Decoding : MxProduct<Format::kBFloat16, kB, kDecodingDepth> {
  static constexpr int kRun = amd::chip::Layout<Format::kBFloat16>::kRun,
                       kPairBits = 2 * BitsOf(kB);
  static constexpr int kRunBytes = kRun * BitsOf(kB) / 8;

  static __device__ float2 DecodePair(uint16_t codes) {
    if (kB == Format::kE2M1) return {DecodeE2M1(codes), DecodeE2M1(codes >> 4)};
    return DecodeFp8Pair(codes, kB == Format::kE4M3 ? MxFormat::kE4M3 : MxFormat::kE5M2);
  }

  template <class B>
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

  template <class Tiles>
  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Accumulator<Tiles>& sum) {
    using B = amd::Fragment<Tiles, Side::kB, Format::kBFloat16>;
#pragma unroll 1
    for (int k = 0; k < Decoding::kDepth; k += B::Layout::kDepth) {
      amd::chip::Multiply(amd::LoadFragment<Tiles, Side::kA>(stage.a, k), Decode<B>(stage, k), sum);
    }
  }
};

template <int kRows>
static Variant DecodingVariant(const char* name) {
  const auto launch = [](const Operands& op, const Schedule& schedule, Stream stream) {
    WithFormat(op.b_format.mx(), [&]<class B>(B) {
      amd::LaunchProduct<Decoding<B::value>, kRows>(op, schedule, stream);
    });
  };
  // It is always dearer than the scaled one, so that the two never take turns as M grows.
  return amd::PipelineVariant(name, kRows, kDecodingDepth, launch, {.cost_us = 1});
}

Variant AmdDecodingVariant() { return DecodingVariant<amd::kTileRows>("amd_decoding"); }
Variant AmdDecodingSmallVariant() {
  return DecodingVariant<amd::kSmallTileRows>("amd_decoding_small");
}

}  // namespace warpkiln::matmul::mx
