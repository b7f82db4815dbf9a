#include "kernels/selective_scan/selective_scan.h"

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/common/workspace.h"
#include "kernels/runtime/launch.h"
#include "kernels/selective_scan/plan.h"
#include "kernels/ssu/launch.h"

namespace warpkiln {
namespace {

using selective_scan::Operands;

struct Call {
  explicit Call(const SelectiveScanArgs& args)
      : op(selective_scan::MakeOperands(args)),
        plan(CachedPlan(selective_scan::Variants(), Describe(op), FactsOf(args.state.device),
                        args.kernel)) {}

  // Points into the workspace at `base`, and returns the bytes that it takes.
  size_t LayOut(void* base = nullptr) {
    const int splits = plan.schedule.splits;
    const size_t rows = splits > 1 ? size_t{op.sequences} * splits * op.rows : 0;
    Arena arena(base);
    offsets = arena.Take(ssu::RisingOffsetsBytes(op));
    op.piece_states = static_cast<float*>(arena.Take(rows * op.dstate * sizeof(float)));
    op.piece_decays = static_cast<float*>(arena.Take(rows * sizeof(float)));
    return arena.used();
  }

  Operands op;
  Plan<selective_scan::Variant> plan;
  void* offsets = nullptr;
};

// Whether there is anything to launch.
bool CheckCall(const SelectiveScanArgs& args) {
  Validate(args);
  CheckOnGpu({"state", args.state});
  return args.out.numel() > 0;
}

}  // namespace

void SelectiveScan(const SelectiveScanArgs& args, Stream stream) {
  if (!CheckCall(args)) return;
  Call call(args);
  call.LayOut(Acquire(args.workspace, call.LayOut()));
  const DeviceGuard guard(args.state.device);
  NoteKernel("selective_scan", call.plan.variant->name);
  if (ssu::RisingOffsetsBytes(call.op)) ssu::MakeOffsetsRise(call.op, call.offsets, stream);
  call.plan.variant->launch(call.op, call.plan.schedule, stream);
}

size_t SelectiveScanWorkspaceBytes(const SelectiveScanArgs& args) {
  return CheckCall(args) ? Call(args).LayOut() : 0;
}

std::vector<std::string> SelectiveScanKernels() { return VariantNames(selective_scan::Variants()); }

}  // namespace warpkiln
