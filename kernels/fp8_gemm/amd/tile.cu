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

  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Sum& sum) {
    amd::Sum block;
#pragma unroll
    for (int k = 0; k < kDepth; k += amd::chip::Layout<kFormatA>::kDepth) {
      amd::chip::Multiply(amd::LoadFragment<Side::kA>(stage.a, k),
                          amd::LoadFragment<Side::kB>(stage.b, k), block);
    }
    sum.UpdateParts([&](int m, int n, amd::Sum::Part part) {
#pragma unroll
      for (int i = 0; i < amd::Sum::kValues; ++i) {
        const auto [row, col] = amd::Sum::At(threadIdx.x, m, n, i);
        const float scale =
            __uint_as_float(stage.a_scales()[row]) * __uint_as_float(stage.b_scales()[col]);
        part[i] = fmaf(scale, block.parts[m][n][i] * amd::chip::kFp8Shortfall, part[i]);
      }
      return part;
    });
  }
};

void AddAmdVariants(Table& table) {
  table.push_back(amd::PipelineVariant("amd_tile", amd::LaunchProduct<BlockScaled>));
}

}  // namespace warpkiln::matmul::fp8
