// gfx1250's matrix instructions. Each function adds A times the transpose of B to `sum`, and every
// thread of the tiling calls it.
#pragma once

#include "kernels/device/amd/tile.cuh"

namespace warpkiln::gfx1250 {

using amd::Accumulator;
using amd::Format;

inline constexpr int kWaveLanes = 32;

template <int kRows, int kCols, int kWavesM = 1, int kWavesN = 1>
using Tiling = amd::Tiling<kWaveLanes, kRows, kCols, kWavesM, kWavesN>;

// A run is 16 bytes in every format. The depth is 128 for the MX formats, and otherwise 32.
template <Format kFormat>
struct Layout
    : amd::OperandLayout<kFormat, kWaveLanes, IsMx(kFormat) ? 128 : 32, 128 / BitsOf(kFormat)> {};

// Both halves of a wave hold all the scales, and the instruction reads the first half's.
using ScaleLayout = amd::ScaleLayout<kWaveLanes, 4>;

template <class Tiling, Format kFormat>
using OperandA = amd::Operand<Tiling, amd::Side::kA, Layout<kFormat>>;
template <class Tiling, Format kFormat>
using OperandB = amd::Operand<Tiling, amd::Side::kB, Layout<kFormat>>;
template <class Tiling>
using ScalesA = amd::Operand<Tiling, amd::Side::kA, ScaleLayout>;
template <class Tiling>
using ScalesB = amd::Operand<Tiling, amd::Side::kB, ScaleLayout>;

template <class Tiling, Format kFormat>
  requires(BitsOf(kFormat) == 16)
__device__ __forceinline__ void Wmma(const OperandA<Tiling, kFormat>& a,
                                     const OperandB<Tiling, kFormat>& b, Accumulator<Tiling>& sum) {
  sum.UpdateParts([&](int m, int n, auto part) {
    if constexpr (kFormat == Format::kFloat16) {
      using Values = amd::Registers<_Float16, 16>;
      return __builtin_amdgcn_wmma_f32_16x16x32_f16(
          false, a.template As<Values>(m), false, b.template As<Values>(n), 0, part, false, false);
    } else {
      using Values = amd::Registers<__bf16, 16>;
      return __builtin_amdgcn_wmma_f32_16x16x32_bf16(
          false, a.template As<Values>(m), false, b.template As<Values>(n), 0, part, false, false);
    }
  });
}

// For any pair of e4m3, e5m2 and e2m1, with a scale for each 32 values. Scales left out are 1.
template <class Tiling, Format kFormatA, Format kFormatB>
  requires(IsMx(kFormatA) && IsMx(kFormatB))
__device__ __forceinline__ void WmmaScaled(
    const OperandA<Tiling, kFormatA>& a, const OperandB<Tiling, kFormatB>& b,
    Accumulator<Tiling>& sum, const ScalesA<Tiling>& a_scales = ScalesA<Tiling>::Unit(),
    const ScalesB<Tiling>& b_scales = ScalesB<Tiling>::Unit()) {
  using Codes = amd::Registers<int, 16>;
  constexpr int kFirstHalf = 0, kE8M0 = 0;
  sum.UpdateParts([&](int m, int n, auto part) {
    return __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
        int(kFormatA), a.template As<Codes>(m), int(kFormatB), b.template As<Codes>(n), 0, part,
        kFirstHalf, kE8M0, a_scales.words[m][0], kFirstHalf, kE8M0, b_scales.words[n][0], false,
        false);
  });
}

}  // namespace warpkiln::gfx1250
