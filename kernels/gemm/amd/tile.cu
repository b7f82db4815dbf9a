#include "kernels/gemm/variants.h"
#include "kernels/matmul/amd/pipeline.cuh"

namespace warpkiln::matmul::halves {

using amd::Format;
using amd::Side;

constexpr int kStepDepth = 64;

template <Format kFormat, bool kKn>
struct Halves {
  static constexpr Format kFormatA = kFormat, kFormatB = kFormat;
  static constexpr int kDepth = kStepDepth;
  static constexpr bool kBRunsAlongN = kKn;

  static __device__ uint32_t FetchScales(const Matrix&, int, int, int) { return 0; }

  // A lane's values lie in different rows of this panel, so they come one at a time.
  template <class B>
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

  template <class Tiles>
  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Accumulator<Tiles>& sum) {
    using B = amd::Fragment<Tiles, Side::kB, kFormat>;
#pragma unroll
    for (int k = 0; k < kDepth; k += B::Layout::kDepth) {
      amd::chip::Multiply(
          amd::LoadFragment<Tiles, Side::kA>(stage.a, k),
          kKn ? LoadAcross<B>(stage.b, k) : amd::LoadFragment<Tiles, Side::kB>(stage.b, k), sum);
    }
  }
};

template <Format kFormat, int kRows>
static void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  const auto launch = op.b_is_kn ? amd::LaunchProduct<Halves<kFormat, true>, kRows>
                                 : amd::LaunchProduct<Halves<kFormat, false>, kRows>;
  launch(op, schedule, stream);
}

template <int kRows>
static Variant TileVariant(const char* name) {
  const auto launch = [](const Operands& op, const Schedule& schedule, Stream stream) {
    op.b_format.codes == DType::kFloat16
        ? LaunchTile<Format::kFloat16, kRows>(op, schedule, stream)
        : LaunchTile<Format::kBFloat16, kRows>(op, schedule, stream);
  };
  return amd::PipelineVariant(name, kRows, kStepDepth, launch);
}

void AddAmdVariants(Table& table) {
  table.push_back(TileVariant<amd::kTileRows>("amd_tile"));
  table.push_back(TileVariant<amd::kSmallTileRows>("amd_small"));
}

}  // namespace warpkiln::matmul::halves
