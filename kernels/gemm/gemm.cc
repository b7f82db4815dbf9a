#include "kernels/gemm/gemm.h"

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/gemm/cuinfer/cuinfer.h"
#include "kernels/gemm/plan.h"
#include "kernels/gemm/staging.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

using gemm::Staging;

// False if there is nothing to write.
bool Admit(const GemmArgs& args) {
  Validate(args);
  CheckOnGpu({"a", args.a});
  return args.out.numel() > 0;
}

struct Call {
  explicit Call(const GemmArgs& args)
      : problem(gemm::Describe(args)),
        plan(CachedPlan(gemm::Variants(), problem, FactsOf(args.a.device), args.kernel)) {
    Arena measure;
    Staging{args, problem, plan.schedule, measure};
    workspace_bytes = measure.used();
  }

  gemm::Problem problem;
  gemm::Plan plan;
  size_t workspace_bytes;
};

}  // namespace

void Gemm(const GemmArgs& args, Stream stream) {
  if (!Admit(args)) return;
  if (gemm::cuinfer::IsChosen(args)) return gemm::cuinfer::Run(args, stream);
  const Call call(args);
  const auto& [variant, schedule] = call.plan;
  Arena arena(Acquire(args.workspace, call.workspace_bytes));
  const Staging staging(args, call.problem, schedule, arena);

  const DeviceGuard guard(args.a.device);
  const gemm::Operands operands = staging.Prepare(stream);
  NoteKernel("gemm", variant->name);
  variant->launch(operands, schedule, stream);
  staging.Finish(stream);
}

size_t GemmWorkspaceBytes(const GemmArgs& args) {
  return Admit(args) && !gemm::cuinfer::IsChosen(args) ? Call(args).workspace_bytes : 0;
}

std::vector<std::string> GemmKernels() { return VariantNames(gemm::Variants()); }

}  // namespace warpkiln
