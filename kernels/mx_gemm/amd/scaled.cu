// Both operands stay codes, and the matrix instruction applies their scales.
#include "kernels/mx_gemm/amd/product.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

template <Format kA, Format kB>
struct Scaled : MxProduct<kA, kB, 128> {
  template <Side kOperand>
  using Scales = amd::Operand<amd::chip::Tiles, kOperand, amd::chip::ScaleLayout>;

  static __device__ __forceinline__ void Multiply(const auto& stage, amd::Sum& sum) {
    amd::chip::Multiply(amd::LoadFragment<Side::kA>(stage.a, 0),
                        amd::LoadFragment<Side::kB>(stage.b, 0), sum,
                        Scales<Side::kA>::Load(stage.a_scales(), sizeof(uint32_t)),
                        Scales<Side::kB>::Load(stage.b_scales(), sizeof(uint32_t)));
  }
};

Variant AmdScaledVariant() {
  const auto refusal = [](const Problem& problem, const DeviceFacts& device) -> const char* {
    if (device.gfx < 950) return "it needs a gfx950 or gfx1250 GPU";
    return problem.a_format.is_mx() ? nullptr : "it needs a in an MX format";
  };
  const auto launch = [](const Operands& op, const Schedule& schedule, Stream stream) {
    WithFormat(op.a_format.mx(), [&]<class A>(A) {
      WithFormat(op.b_format.mx(), [&]<class B>(B) {
        amd::LaunchProduct<Scaled<A::value, B::value>>(op, schedule, stream);
      });
    });
  };
  return Refusing(refusal, amd::PipelineVariant("amd_scaled", launch, {.takes_a_as_given = true}));
}

}  // namespace warpkiln::matmul::mx
