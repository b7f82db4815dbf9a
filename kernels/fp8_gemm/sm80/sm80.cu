#include "kernels/common/log.h"
#include "kernels/fp8_gemm/sm80/family.cuh"
#include "kernels/fp8_gemm/sm80/wide_tokens.cuh"

namespace warpkiln::fp8_gemm {

// The tallest tile whose sums and partial sums both fit in registers.
struct WideTokenFamily : Fp8Family<WideTokenStep<sm80::Tile<80, 128, 80, 32, 1>>> {
  static int Chunks(int k) { return CeilDiv(k, sm80::kChunkBytes); }

  static Schedule ToSchedule(sm80::Option option, const Problem& problem,
                             const DeviceFacts& device) {
    option.cost_us += sm80::PassUs(3.f * problem.m * problem.k, device);
    Schedule schedule = Fp8Family::ToSchedule(option, problem, device);
    schedule.scratch_bytes =
        problem.m * (2 * sizeof(uint4) * Chunks(problem.k) + sizeof(float) * problem.k_blocks());
    return schedule;
  }

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    constexpr int kThreads = 256;
    const int64_t chunks = int64_t{op.m} * Chunks(op.k);
    auto* wide = static_cast<uint4*>(op.scratch);
    auto* scales = reinterpret_cast<float*>(wide + 2 * chunks);
    if (chunks) {
      const WidenParams params{sm80::Source({op.a}), op.a_scale, op.m,  op.k,
                               Chunks(op.k),         wide,       scales};
      NoteKernel("fp8_gemm", "widen_tokens");
      warpkiln::Launch<WidenTokens>({unsigned(CeilDiv(chunks, kThreads)), kThreads}, params,
                                    stream);
    }
    Operands widened = op;
    widened.a = {wide, Chunks(op.k) * sm80::kChunkBytes, 1, DType::kFloat16};
    widened.a_scale = {scales, 1, op.m, DType::kFloat32};
    Fp8Family::Launch(widened, schedule, stream);
  }
};

void AddSm80Variants(std::vector<Variant>& table) {
  table.push_back(sm80::MakeVariant<Variant, Fp8Family<CodeStep<sm80::MediumTile, true>>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(
      sm80::MakeVariant<Variant, Fp8Family<CodeStep<sm80::StreamingTile, true>>>("sm80"));
  table.push_back(sm80::MakeVariant<Variant, WideTokenFamily>("sm80"));
#endif
}

}  // namespace warpkiln::fp8_gemm
