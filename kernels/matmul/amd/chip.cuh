// All that the pipeline does differently on each architecture. `chip` is the one being compiled
// for; host code, which uses none of it, sees gfx1250.
#pragma once

#include "kernels/device/gfx1250/wmma.cuh"
#include "kernels/device/gfx9/mfma.cuh"
#include "kernels/matmul/amd/panel.cuh"

namespace warpkiln::amd {
namespace chip {

#if defined(__gfx942__) || defined(__gfx950__)

template <int kRows>
using Tiles = Tiling<64, kRows, kTileCols, 1, 4>;

// Loads into registers need no wait of ours.
template <int kPending>
__device__ void WaitForPanels() {}

#endif
#if defined(__gfx942__)

inline constexpr int kGfx = 942;
using gfx942::Layout;

// With kMultiplied, an e4m3 panel holds FNUZ halves, so products come out kFp8Shortfall too small.
template <class Panel, bool kMultiplied>
using Mover = RegisterMover<Panel, kMultiplied && Panel::kFormat == Format::kE4M3>;
inline constexpr float kFp8Shortfall = 4;

__device__ __forceinline__ void Multiply(const auto& a, const auto& b, auto& sum) {
  gfx942::Mfma(a, b, sum);
}

#elif defined(__gfx950__)

inline constexpr int kGfx = 950;
using gfx950::Layout;
using gfx950::ScaleLayout;

template <class Panel, bool kMultiplied>
using Mover = RegisterMover<Panel, false>;
inline constexpr float kFp8Shortfall = 1;

template <class A, class B, class Tiles, class... Scales>
__device__ __forceinline__ void Multiply(const A& a, const B& b, Accumulator<Tiles>& sum,
                                         const Scales&... scales) {
  if constexpr (A::kBits == 16) {
    gfx950::Mfma(a, b, sum);
  } else if constexpr (sizeof...(scales) > 0) {
    gfx950::MfmaScaled(a, b, sum, scales...);
  } else {
    gfx950::MfmaScaled(a, b, sum, Operand<Tiles, Side::kA, ScaleLayout>::Unit(),
                       Operand<Tiles, Side::kB, ScaleLayout>::Unit());
  }
}

#else

inline constexpr int kGfx = 1250;
template <int kRows, int kWavesM = kRows == kSmallTileRows ? 1 : 2>
using Tiles = gfx1250::Tiling<kRows, kTileCols, kWavesM, 8 / kWavesM>;
using gfx1250::Layout;
using gfx1250::ScaleLayout;

template <class Panel, bool kMultiplied>
using Mover = TensorMover<Panel>;
inline constexpr float kFp8Shortfall = 1;

template <int kPending>
__device__ void WaitForPanels() {
  gfx1250::WaitForTensorLoads<kPending>();
}

template <class A, class B, class Tiles, class... Scales>
__device__ __forceinline__ void Multiply(const A& a, const B& b, Accumulator<Tiles>& sum,
                                         const Scales&... scales) {
  if constexpr (A::kBits == 16) {
    gfx1250::Wmma(a, b, sum);
  } else {
    gfx1250::WmmaScaled(a, b, sum, scales...);
  }
}

#endif

}  // namespace chip

template <class Tiles, Side kOperand, Format kFormat>
using Fragment = Operand<Tiles, kOperand, chip::Layout<kFormat>>;

// One instruction's depth of a panel whose rows run along K, from column `k` on.
template <class Tiles, Side kOperand, class Panel>
__device__ __forceinline__ auto LoadFragment(const Panel& panel, int k) {
  return Fragment<Tiles, kOperand, Panel::kFormat>::Load(panel.At(0, k), Panel::kPitch);
}

}  // namespace warpkiln::amd
