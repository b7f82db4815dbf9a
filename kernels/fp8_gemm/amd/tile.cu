// A step is one block of 128 along K. Its product is summed apart, then scaled in float32.
#include "kernels/fp8_gemm/variants.h"
#include "kernels/matmul/amd/pipeline.cuh"

namespace warpkiln::matmul::fp8 {

using amd::Format;
using amd::Side;

struct BlockScaled {
  static constexpr Format kFormatA = Format::kE4M3, kFormatB = Format::kE4M3;
  static constexpr int kDepth = kBlockK;
  static constexpr bool kBRunsAlongN = false;

  static __device__ uint32_t FetchScales(const Matrix& scales, int row, int k, int) {
    return __float_as_uint(LoadFloat(scales.data, scales.dtype, scales.Offset(row, k / kBlockK)));
  }

  template <class Tiles>
  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Accumulator<Tiles>& sum) {
    using Sum = amd::Accumulator<Tiles>;
    Sum block;
#pragma unroll
    for (int k = 0; k < kDepth; k += amd::chip::Layout<kFormatA>::kDepth) {
      amd::chip::Multiply(amd::LoadFragment<Tiles, Side::kA>(stage.a, k),
                          amd::LoadFragment<Tiles, Side::kB>(stage.b, k), block);
    }
    sum.UpdateParts([&](int m, int n, Sum::Part part) {
#pragma unroll
      for (int i = 0; i < Sum::kValues; ++i) {
        const auto [row, col] = Sum::At(threadIdx.x, m, n, i);
        const float scale =
            __uint_as_float(stage.a_scales()[row]) * __uint_as_float(stage.b_scales()[col]);
        part[i] = fmaf(scale, block.parts[m][n][i] * amd::chip::kFp8Shortfall, part[i]);
      }
      return part;
    });
  }
};

template <int kRows>
static Variant TileVariant(const char* name) {
  return amd::PipelineVariant(name, kRows, kBlockK, amd::LaunchProduct<BlockScaled, kRows>);
}

void AddAmdVariants(Table& table) {
  table.push_back(TileVariant<amd::kTileRows>("amd_tile"));
  table.push_back(TileVariant<amd::kSmallTileRows>("amd_small"));
}

}  // namespace warpkiln::matmul::fp8
