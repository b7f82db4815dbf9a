#include "kernels/gemm/amd/variants.h"
#include "kernels/matmul/amd/pipeline.cuh"

namespace warpkiln::gemm {

using amd::Format;
using amd::Side;

template <Format kFormat, bool kKn>
struct Halves {
  static constexpr Format kFormatA = kFormat, kFormatB = kFormat;
  static constexpr int kDepth = 64;
  static constexpr bool kBRunsAlongN = kKn;
  using B = amd::Fragment<Side::kB, kFormat>;

  static __device__ uint32_t FetchScales(const Matrix&, int, int, int) { return 0; }

  // A lane's values lie in different rows of this panel, so they come one at a time.
  static __device__ __forceinline__ B LoadAcross(const auto& panel, int k) {
    B b{};
#pragma unroll
    for (int part = 0; part < B::kParts; ++part) {
#pragma unroll
      for (int i = 0; i < B::Layout::kValues; ++i) {
        const auto [n, depth] = B::At(threadIdx.x, part, i);
        uint16_t bits;
        memcpy(&bits, __builtin_assume_aligned(panel.At(k + depth, n), 2), sizeof(bits));
        b.words[part][i / 2] |= uint32_t{bits} << i % 2 * 16;
      }
    }
    return b;
  }

  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Sum& sum) {
#pragma unroll
    for (int k = 0; k < kDepth; k += B::Layout::kDepth) {
      amd::chip::Multiply(amd::LoadFragment<Side::kA>(stage.a, k),
                          kKn ? LoadAcross(stage.b, k) : amd::LoadFragment<Side::kB>(stage.b, k),
                          sum);
    }
  }
};

template <Format kFormat>
static void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  const auto launch = op.b_is_kn ? amd::LaunchProduct<Halves<kFormat, true>>
                                 : amd::LaunchProduct<Halves<kFormat, false>>;
  launch({.n = op.n,
          .k = op.k,
          .row_tiles = {op.m, amd::kTileRows},
          .batch = op.batch,
          .a = op.a,
          .b = op.b,
          .acc = op.acc,
          .out = op.out},
         CeilDiv(op.m, amd::kTileRows), schedule.stages, stream);
}

void AddAmdVariants(std::vector<Variant>& rows) {
  rows.push_back({
      .name = "amd_tile",
      .refusal = [](const Problem&,
                    const DeviceFacts& device) { return amd::PipelineRefusal(true, device); },
      .schedules =
          [](const Problem&, const DeviceFacts& device) {
            return std::vector<Schedule>{
                {.needs = Needs::kAligned, .stages = amd::StagesOf(device.gfx)}};
          },
      .launch =
          [](const Operands& op, const Schedule& schedule, Stream stream) {
            op.a.first.dtype == DType::kFloat16
                ? LaunchTile<Format::kFloat16>(op, schedule, stream)
                : LaunchTile<Format::kBFloat16>(op, schedule, stream);
          },
  });
}

}  // namespace warpkiln::gemm
