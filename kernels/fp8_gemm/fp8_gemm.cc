#include "kernels/fp8_gemm/fp8_gemm.h"

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/fp8_gemm/plan.h"
#include "kernels/fp8_gemm/staging.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

using fp8_gemm::Staging;

struct Call {
  fp8_gemm::Problem problem;
  fp8_gemm::Plan plan;
  size_t workspace_bytes;
};

Call Measure(const Fp8GemmArgs& args, const Groups& groups, const fp8_gemm::Problem& problem,
             const fp8_gemm::Plan& plan) {
  Arena measure;
  Staging{args, groups, problem, plan.schedule, measure};
  return {problem, plan, measure.used()};
}

// Empty if there is nothing to write.
std::optional<Call> PlanCall(const Fp8GemmArgs& args, const Groups& groups) {
  CheckOnGpu({"a", args.a});
  if (args.out.numel() == 0 || (groups && groups.experts() == 0)) return std::nullopt;
  const fp8_gemm::Problem problem = fp8_gemm::Describe(args, groups);
  const fp8_gemm::Plan plan =
      CachedPlan(fp8_gemm::Variants(), problem, FactsOf(args.a.device), args.kernel);
  return Measure(args, groups, problem, plan);
}

// Scratch memory only buys speed, so a caller that brings too little gets a kernel that needs none.
Call WithinWorkspace(const Call& call, const Fp8GemmArgs& args, const Groups& groups) {
  const Workspace& given = args.workspace;
  const bool suffices = given.allocate || (given.data && given.bytes >= call.workspace_bytes);
  if (suffices || !call.plan.schedule.scratch_bytes || !args.kernel.empty()) return call;
  auto plans = AllPlans(fp8_gemm::Variants(), call.problem, FactsOf(args.a.device));
  std::erase_if(plans, [](const auto& plan) { return plan.schedule.scratch_bytes > 0; });
  return Measure(args, groups, call.problem, Cheapest(plans));
}

void Run(const Fp8GemmArgs& args, const Groups& groups, Stream stream) {
  std::optional<Call> call = PlanCall(args, groups);
  if (!call) return;
  call = WithinWorkspace(*call, args, groups);
  const auto& [variant, schedule] = call->plan;
  Arena arena(Acquire(args.workspace, call->workspace_bytes));
  const Staging staging(args, groups, call->problem, schedule, arena);

  const DeviceGuard guard(args.a.device);
  const fp8_gemm::Operands operands = staging.Prepare(stream);
  NoteKernel(groups ? "fp8_grouped_gemm" : "fp8_gemm", variant->name);
  variant->launch(operands, schedule, stream);
  staging.Finish(stream);
}

size_t WorkspaceBytes(const Fp8GemmArgs& args, const Groups& groups) {
  const std::optional<Call> call = PlanCall(args, groups);
  return call ? call->workspace_bytes : 0;
}

}  // namespace

void Fp8Gemm(const Fp8GemmArgs& args, Stream stream) {
  Validate(args);
  Run(args, {}, stream);
}

void Fp8GroupedGemm(const Fp8GroupedGemmArgs& args, Stream stream) {
  Validate(args);
  Run(args, {args.offsets, args.counts}, stream);
}

size_t Fp8GemmWorkspaceBytes(const Fp8GemmArgs& args) {
  Validate(args);
  return WorkspaceBytes(args, {});
}

size_t Fp8GroupedGemmWorkspaceBytes(const Fp8GroupedGemmArgs& args) {
  Validate(args);
  return WorkspaceBytes(args, {args.offsets, args.counts});
}

std::vector<std::string> Fp8GemmKernels() { return VariantNames(fp8_gemm::Variants()); }

}  // namespace warpkiln
