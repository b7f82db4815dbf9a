// For bfloat16 activations, and for any on gfx942, which has no scaled instruction. Each wave
// decodes and scales its weights on their way from LDS, and multiplies in bfloat16.
#include "kernels/mx_gemm/amd/product.cuh"
#include "kernels/mx_gemm/variants.h"
#include "kernels/quantize/e2m1_amd.cuh"

namespace warpkiln::matmul::mx {

constexpr int kDecodingDepth = 64;

template <Format kB>
struct Decoding : MxProduct<Format::kBFloat16, kB, kDecodingDepth> {
  static constexpr int kRun = amd::chip::Layout<Format::kBFloat16>::kRun;
  static constexpr int kRunBytes = kRun * BitsOf(kB) / 8;

  static __device__ __forceinline__ Vector<float, 8> DecodeRun(uint64_t codes) {
    if (kB == Format::kE2M1) return amd::DecodeE2M1Word(codes);
    constexpr MxFormat kFormat = kB == Format::kE4M3 ? MxFormat::kE4M3 : MxFormat::kE5M2;
    Vector<float, 8> run{};
#pragma unroll
    for (int i = 0; i < kRun; i += 2) {
      const float2 pair = DecodeFp8Pair(codes >> 8 * i, kFormat);
      run.values[i] = pair.x, run.values[i + 1] = pair.y;
    }
    return run;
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
        const auto run = DecodeRun(codes);
#pragma unroll
        for (int i = 0; i < kRun; i += 2) {
          b.words[part][(first + i) / 2] =
              PackPair<__nv_bfloat16>(run.values[i] * scale, run.values[i + 1] * scale);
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
