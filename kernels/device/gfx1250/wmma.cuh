// gfx1250's matrix instructions. Each function adds A times the transpose of B to `sum`, and every
// thread of the tiling calls it.
#pragma once

#include "kernels/device/amd/tile.cuh"

namespace warpkiln::gfx1250 {

using amd::Accumulator;
using amd::Format;

inline constexpr int kWaveLanes = 32;

template <int kRows, int kCols, int kWavesM = 1, int kWavesN = 1, int kTilesM = 1, int kTilesN = 1>
using Tiling = amd::Tiling<kWaveLanes, kRows, kCols, kWavesM, kWavesN, kTilesM, kTilesN>;

// The values along K that one instruction takes.
constexpr int DepthOf(Format format) {
  if (format == Format::kFloat32) return 4;
  return IsMx(format) ? 128 : IsInteger(format) ? 64 : 32;
}

// A run is 16 bytes, but for float32, of which a lane holds only two values.
template <Format kFormat>
struct Layout : amd::OperandLayout<kFormat, kWaveLanes, DepthOf(kFormat),
                                   kFormat == Format::kFloat32 ? 2 : 128 / BitsOf(kFormat)> {};

// An instruction reads its scales from one half of the wave. The other half holds the next part's.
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
  requires(BitsOf(kFormat) >= 16)
__device__ __forceinline__ void Wmma(const OperandA<Tiling, kFormat>& a,
                                     const OperandB<Tiling, kFormat>& b, Accumulator<Tiling>& sum) {
  sum.UpdateParts([&](int m, int n, auto part) {
    if constexpr (kFormat == Format::kFloat32) {
      using Values = amd::Registers<float, 2>;
      return __builtin_amdgcn_wmma_f32_16x16x4_f32(false, a.template As<Values>(m), false,
                                                   b.template As<Values>(n), 0, part, false, false);
    } else if constexpr (kFormat == Format::kFloat16) {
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

// For any pair of e4m3 and e5m2.
template <class Tiling, Format kFormatA, Format kFormatB>
  requires(IsFp8(kFormatA) && IsFp8(kFormatB))
__device__ __forceinline__ void Wmma(const OperandA<Tiling, kFormatA>& a,
                                     const OperandB<Tiling, kFormatB>& b,
                                     Accumulator<Tiling>& sum) {
  using Codes = amd::Registers<int, 16>;
  sum.UpdateParts([&](int m, int n, auto part) {
    const Codes x = a.template As<Codes>(m), y = b.template As<Codes>(n);
    if constexpr (kFormatA == Format::kE4M3 && kFormatB == Format::kE4M3) {
      return __builtin_amdgcn_wmma_f32_16x16x128_fp8_fp8(x, y, 0, part, false, false);
    } else if constexpr (kFormatA == Format::kE4M3) {
      return __builtin_amdgcn_wmma_f32_16x16x128_fp8_bf8(x, y, 0, part, false, false);
    } else if constexpr (kFormatB == Format::kE4M3) {
      return __builtin_amdgcn_wmma_f32_16x16x128_bf8_fp8(x, y, 0, part, false, false);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x128_bf8_bf8(x, y, 0, part, false, false);
    }
  });
}

// For any pair of signed and unsigned bytes. A sum that overflows wraps round.
template <class Tiling, Format kFormatA, Format kFormatB>
  requires(IsInteger(kFormatA) && IsInteger(kFormatB))
__device__ __forceinline__ void Wmma(const OperandA<Tiling, kFormatA>& a,
                                     const OperandB<Tiling, kFormatB>& b,
                                     Accumulator<Tiling, int32_t>& sum) {
  using Bytes = amd::Registers<int, 8>;
  sum.UpdateParts([&](int m, int n, auto part) {
    return __builtin_amdgcn_wmma_i32_16x16x64_iu8(
        kFormatA == Format::kInt8, a.template As<Bytes>(m), kFormatB == Format::kInt8,
        b.template As<Bytes>(n), part, false, false);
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
  constexpr int kE8M0 = 0;
  sum.UpdateParts([&](int m, int n, auto part) {
    // The instruction names the halves as constants. Once unrolled, one call is left.
    const auto with = [&]<int kHalfA, int kHalfB>() {
      return __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
          int(kFormatA), a.template As<Codes>(m), int(kFormatB), b.template As<Codes>(n), 0, part,
          kHalfA, kE8M0, a_scales.words[m / 2][0], kHalfB, kE8M0, b_scales.words[n / 2][0], false,
          false);
    };
    if (m % 2) return n % 2 ? with.template operator()<1, 1>() : with.template operator()<1, 0>();
    return n % 2 ? with.template operator()<0, 1>() : with.template operator()<0, 0>();
  });
}

}  // namespace warpkiln::gfx1250
