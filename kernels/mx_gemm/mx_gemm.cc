#include "kernels/mx_gemm/mx_gemm.h"

#include "kernels/common/log.h"
#include "kernels/mx_gemm/plan.h"
#include "kernels/mx_gemm/staging.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

using mx_gemm::Staging;

struct Call {
  mx_gemm::Problem problem;
  mx_gemm::Plan plan;
  size_t workspace_bytes;
};

// Empty if there is nothing to write.
std::optional<Call> PlanCall(const MxGemmArgs& args) {
  Validate(args);
  CheckOnGpu({"a", args.a});
  if (!mx_gemm::HasWork(args)) return std::nullopt;
  const mx_gemm::Problem problem = mx_gemm::Describe(args);
  const mx_gemm::Plan plan =
      CachedPlan(mx_gemm::Variants(), problem, FactsOf(args.a.device), args.kernel);
  Arena measure;
  Staging{args, problem, plan.schedule, measure};
  return Call{problem, plan, measure.used()};
}

}  // namespace

void MxGemm(const MxGemmArgs& args, Stream stream) {
  const std::optional<Call> call = PlanCall(args);
  if (!call) return;
  const auto& [variant, schedule] = call->plan;
  Arena arena(Acquire(args.workspace, call->workspace_bytes));
  const Staging staging(args, call->problem, schedule, arena);

  const DeviceGuard guard(args.a.device);
  const mx_gemm::Operands operands = staging.Prepare(stream);
  NoteKernel("mx_gemm", variant->name);
  variant->launch(operands, schedule, stream);
  staging.Finish(stream);
}

size_t MxGemmWorkspaceBytes(const MxGemmArgs& args) {
  const std::optional<Call> call = PlanCall(args);
  return call ? call->workspace_bytes : 0;
}

std::vector<std::string> MxGemmKernels() { return VariantNames(mx_gemm::Variants()); }

}  // namespace warpkiln
