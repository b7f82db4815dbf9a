// The matrix instructions of gfx942 and gfx950. Each function adds A times the transpose of B to
// `sum`, and every thread of the tiling calls it.
#pragma once

#include "kernels/device/amd/tile.cuh"

namespace warpkiln::gfx942 {

using amd::Format;

// A lane holds 8 bytes. e4m3 stands for the FNUZ encoding here: see HalveToFnuz.
template <Format kFormat>
struct Layout : amd::OperandLayout<kFormat, 64, 256 / BitsOf(kFormat), 64 / BitsOf(kFormat)> {};

// Four OCP e4m3 codes as the FNUZ codes of exactly half their values. FNUZ's exponent bias is one
// more, so the bits stay, but for two cases: it has no -0, and that code is its only NaN.
constexpr uint32_t HalveToFnuz(uint32_t codes) {
  constexpr uint32_t kSigns = 0x80808080;
  const uint32_t magnitudes = codes & ~kSigns;
  const uint32_t nonzero = (magnitudes + ~kSigns) & kSigns;
  const uint32_t nan = (magnitudes + 0x01010101) & kSigns;
  return (codes & nonzero) | (magnitudes & ~(nan - (nan >> 7))) | nan;
}

template <class Tiling, Format kFormat>
  requires(BitsOf(kFormat) == 16 || kFormat == Format::kE4M3)
__device__ __forceinline__ void Mfma(const amd::Operand<Tiling, amd::Side::kA, Layout<kFormat>>& a,
                                     const amd::Operand<Tiling, amd::Side::kB, Layout<kFormat>>& b,
                                     amd::Accumulator<Tiling>& sum) {
  sum.UpdateParts([&](int m, int n, auto part) {
    if constexpr (kFormat == Format::kFloat16) {
      using Values = amd::Registers<_Float16, 4>;
      return __builtin_amdgcn_mfma_f32_16x16x16f16(a.template As<Values>(m),
                                                   b.template As<Values>(n), part, 0, 0, 0);
    } else if constexpr (kFormat == Format::kBFloat16) {
      using Values = amd::Registers<short, 4>;
      return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a.template As<Values>(m),
                                                       b.template As<Values>(n), part, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(a.template As<long>(m),
                                                        b.template As<long>(n), part, 0, 0, 0);
    }
  });
}

}  // namespace warpkiln::gfx942

namespace warpkiln::gfx950 {

using amd::Format;

// A run is 16 bytes in every format. The depth is 128 for the MX formats, and otherwise 32.
template <Format kFormat>
struct Layout : amd::OperandLayout<kFormat, 64, IsMx(kFormat) ? 128 : 32, 128 / BitsOf(kFormat)> {};

using ScaleLayout = amd::ScaleLayout<64, 1>;

template <class Tiling, Format kFormat>
  requires(BitsOf(kFormat) == 16)
__device__ __forceinline__ void Mfma(const amd::Operand<Tiling, amd::Side::kA, Layout<kFormat>>& a,
                                     const amd::Operand<Tiling, amd::Side::kB, Layout<kFormat>>& b,
                                     amd::Accumulator<Tiling>& sum) {
  sum.UpdateParts([&](int m, int n, auto part) {
    if constexpr (kFormat == Format::kFloat16) {
      using Values = amd::Registers<_Float16, 8>;
      return __builtin_amdgcn_mfma_f32_16x16x32_f16(a.template As<Values>(m),
                                                    b.template As<Values>(n), part, 0, 0, 0);
    } else {
      using Values = amd::Registers<__bf16, 8>;
      return __builtin_amdgcn_mfma_f32_16x16x32_bf16(a.template As<Values>(m),
                                                     b.template As<Values>(n), part, 0, 0, 0);
    }
  });
}

template <class Tiling, Format kFormatA, Format kFormatB>
  requires(IsMx(kFormatA) && IsMx(kFormatB))
__device__ __forceinline__ void MfmaScaled(
    const amd::Operand<Tiling, amd::Side::kA, Layout<kFormatA>>& a,
    const amd::Operand<Tiling, amd::Side::kB, Layout<kFormatB>>& b, amd::Accumulator<Tiling>& sum,
    const amd::Operand<Tiling, amd::Side::kA, ScaleLayout>& a_scales,
    const amd::Operand<Tiling, amd::Side::kB, ScaleLayout>& b_scales) {
  using Codes = amd::Registers<int, 8>;
  constexpr int kLowByte = 0;
  sum.UpdateParts([&](int m, int n, auto part) {
    return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        a.template As<Codes>(m), b.template As<Codes>(n), part, int(kFormatA), int(kFormatB),
        kLowByte, a_scales.words[m][0], kLowByte, b_scales.words[n][0]);
  });
}

}  // namespace warpkiln::gfx950
