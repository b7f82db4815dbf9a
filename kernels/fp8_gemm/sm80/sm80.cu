#include "kernels/common/log.h"
#include "kernels/fp8_gemm/sm80/step.cuh"
#include "kernels/fp8_gemm/sm80/wide_tokens.cuh"
#include "kernels/matmul/sm80/variant.cuh"

namespace warpkiln::matmul::fp8 {
namespace {

// The tallest tile whose sums and partial sums both fit in registers.
using WideStep = WideTokenStep<sm80::Tile<80, 128, 80, 32, 1>>;

int Chunks(int k) { return CeilDiv(k, sm80::kChunkBytes); }

void ReserveWideTokens(const Problem& problem, const DeviceFacts& device, Schedule& schedule) {
  schedule.cost_us += sm80::PassUs(3.f * problem.m * problem.k, device);
  schedule.scratch_bytes =
      problem.m * (2 * sizeof(uint4) * Chunks(problem.k) + sizeof(float) * problem.k_blocks());
}

[[maybe_unused]] void LaunchWide(const Operands& op, const Schedule& schedule, Stream stream) {
  constexpr int kThreads = 256;
  const int64_t chunks = int64_t{op.m} * Chunks(op.k);
  auto* wide = static_cast<uint4*>(op.scratch);
  auto* scales = reinterpret_cast<float*>(wide + 2 * chunks);
  if (chunks) {
    const WidenParams params{
        sm80::Source(op.a, op.m, op.k), op.a_scale, op.m, op.k, Chunks(op.k), wide, scales};
    NoteKernel("fp8_gemm", "widen_tokens");
    Launch<WidenTokens>({unsigned(CeilDiv(chunks, kThreads)), kThreads}, params, stream);
  }
  Operands widened = op;
  widened.a = {{wide, Chunks(op.k) * sm80::kChunkBytes, 1, DType::kFloat16}};
  widened.a_scale = {scales, 1, op.m, DType::kFloat32};
  sm80::LaunchPipeline<WideStep>(widened, schedule, stream);
}

void Add(Table& table, Variant variant) {
  const auto refusal = [](const Problem&, const DeviceFacts& device) {
    return device.arch > 90 ? "it needs a GPU from sm_80 to sm_90" : nullptr;
  };
  const auto yield_to_sm89 = [](const Problem&, const DeviceFacts& device, Schedule& schedule) {
    if (device.arch >= 89) schedule.cost_us *= sm80::kStandIn;
  };
  table.push_back(Refusing(refusal, Amending(yield_to_sm89, variant)));
}

}  // namespace

void AddSm80Variants(Table& table) {
  Add(table, sm80::MakeVariant<sm80::Only<CodeStep<sm80::MediumTile, true>>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  Add(table, sm80::MakeVariant<sm80::Only<CodeStep<sm80::StreamingTile, true>>>("sm80"));
  Add(table, Amending(ReserveWideTokens, sm80::MakeVariant<sm80::Only<WideStep>>("sm80")));
  table.back().launch = LaunchWide;
#endif
}

}  // namespace warpkiln::matmul::fp8
