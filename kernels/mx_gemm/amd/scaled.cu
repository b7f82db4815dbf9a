// Both operands stay codes, and the matrix instruction applies their scales.
#include "kernels/mx_gemm/amd/product.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

constexpr int kScaledDepth = 128;

template <Format kA, Format kB>
struct Scaled : MxProduct<kA, kB, kScaledDepth> {
  template <class Tiles, Side kOperand>
  using Scales = amd::Operand<Tiles, kOperand, amd::chip::ScaleLayout>;

  template <class Tiles>
  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Accumulator<Tiles>& sum) {
    amd::chip::Multiply(amd::LoadFragment<Tiles, Side::kA>(stage.a, 0),
                        amd::LoadFragment<Tiles, Side::kB>(stage.b, 0), sum,
                        Scales<Tiles, Side::kA>::Load(stage.a_scales(), sizeof(uint32_t)),
                        Scales<Tiles, Side::kB>::Load(stage.b_scales(), sizeof(uint32_t)));
  }
};

template <int kRows>
static Variant ScaledVariant(const char* name) {
  const auto refusal = [](const Problem& problem, const DeviceFacts& device) -> const char* {
    if (device.gfx < 950) return "it needs a gfx950 or gfx1250 GPU";
    return problem.a_format.is_mx() ? nullptr : "it needs a in an MX format";
  };
  const auto launch = [](const Operands& op, const Schedule& schedule, Stream stream) {
    WithFormat(op.a_format.mx(), [&]<class A>(A) {
      WithFormat(op.b_format.mx(), [&]<class B>(B) {
        amd::LaunchProduct<Scaled<A::value, B::value>, kRows>(op, schedule, stream);
      });
    });
  };
  return Refusing(
      refusal, amd::PipelineVariant(name, kRows, kScaledDepth, launch, {.takes_a_as_given = true}));
}

Variant AmdScaledVariant() { return ScaledVariant<amd::kTileRows>("amd_scaled"); }
Variant AmdScaledSmallVariant() { return ScaledVariant<amd::kSmallTileRows>("amd_scaled_small"); }

}  // namespace warpkiln::matmul::mx
