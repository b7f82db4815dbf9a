// Both operands stay codes, and the matrix instruction applies their scales.
#include "kernels/mx_gemm/amd/product.cuh"
#include "kernels/mx_gemm/amd/variants.h"

namespace warpkiln::mx_gemm {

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
  return {
      .name = "amd_scaled",
      .refusal = [](const Problem& problem, const DeviceFacts& device) -> const char* {
        if (device.gfx < 950) return "it needs a gfx950 or gfx1250 GPU";
        if (!problem.a_is_mx) return "it needs a in an MX format";
        return amd::PipelineRefusal(problem.b_suits_tma, device);
      },
      .schedules =
          [](const Problem&, const DeviceFacts& device) {
            return std::vector<Schedule>{{.tile_rows = amd::kTileRows,
                                          .stages = amd::StagesOf(device.gfx),
                                          .takes_mx_a = true}};
          },
      .launch =
          [](const Operands& op, const Schedule& schedule, Stream stream) {
            WithFormat(op.problem.a_format, [&]<class A>(A) {
              WithFormat(op.problem.format, [&]<class B>(B) {
                LaunchMx<Scaled<A::value, B::value>>(op, schedule, stream);
              });
            });
          },
  };
}

}  // namespace warpkiln::mx_gemm
