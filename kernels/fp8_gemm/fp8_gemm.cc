#include "kernels/fp8_gemm/fp8_gemm.h"

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/fp8_gemm/plan.h"
#include "kernels/fp8_gemm/staging.h"
#include "kernels/runtime/cuda.h"

namespace warpkiln {
namespace {

using fp8_gemm::Staging;

struct Call {
  fp8_gemm::Problem problem;
  fp8_gemm::Plan plan;
  size_t workspace_bytes;
};

// Empty if there is nothing to write.
std::optional<Call> PlanCall(const Fp8GemmArgs& args) {
  Validate(args);
  CheckOnGpu({"a", args.a});
  if (args.out.numel() == 0) return std::nullopt;
  const fp8_gemm::Problem problem = fp8_gemm::Describe(args);
  const fp8_gemm::Plan plan =
      CachedPlan(fp8_gemm::Variants(), problem, FactsOf(args.a.device.index), args.kernel);
  Arena measure;
  Staging{args, problem, plan.schedule, measure};
  return Call{problem, plan, measure.used()};
}

}  // namespace

void Fp8Gemm(const Fp8GemmArgs& args, Stream stream) {
  const std::optional<Call> call = PlanCall(args);
  if (!call) return;
  const auto& [variant, schedule] = call->plan;
  Arena arena(Acquire(args.workspace, call->workspace_bytes));
  const Staging staging(args, call->problem, schedule, arena);

  const DeviceGuard guard(args.a.device.index);
  const fp8_gemm::Operands operands = staging.Prepare(stream);
  NoteKernel("fp8_gemm", variant->name);
  variant->launch(operands, schedule, stream);
  staging.Finish(stream);
}

size_t Fp8GemmWorkspaceBytes(const Fp8GemmArgs& args) {
  const std::optional<Call> call = PlanCall(args);
  return call ? call->workspace_bytes : 0;
}

std::vector<std::string> Fp8GemmKernels() { return VariantNames(fp8_gemm::Variants()); }

}  // namespace warpkiln
