// A step is one block of 128 along K. Its product is summed apart, then scaled in float32.
#include "kernels/fp8_gemm/amd/variants.h"
#include "kernels/matmul/amd/pipeline.cuh"

namespace warpkiln::fp8_gemm {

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

void AddAmdVariants(std::vector<Variant>& rows) {
  rows.push_back({
      .name = "amd_tile",
      .refusal =
          [](const Problem& problem, const DeviceFacts& device) {
            return amd::PipelineRefusal(problem.b_suits_tma, device);
          },
      .schedules =
          [](const Problem&, const DeviceFacts& device) {
            return std::vector<Schedule>{
                {.stages = amd::StagesOf(device.gfx), .tile_rows = amd::kTileRows}};
          },
      .launch =
          [](const Operands& op, const Schedule& schedule, Stream stream) {
            amd::LaunchProduct<BlockScaled>(
                {.n = op.n,
                 .k = op.k,
                 .row_tiles = op.row_tiles,
                 .a = {op.a},
                 .b = op.b,
                 .a_scale = op.a_scale,
                 .b_scale = op.b_scale,
                 .b_scale_shift = op.b_scale_shift,
                 .bias = op.bias,
                 .out = {op.out}},
                MaxRowTiles(op.m, op.b.layers, op.max_group_rows, amd::kTileRows), schedule.stages,
                stream);
          },
  });
}

}  // namespace warpkiln::fp8_gemm
