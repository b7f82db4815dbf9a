#include "kernels/ssu/ssu.h"

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/common/workspace.h"
#include "kernels/runtime/launch.h"
#include "kernels/ssu/plan.h"

namespace warpkiln {

void SelectiveStateUpdate(const SelectiveStateUpdateArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"state", args.state});
  if (args.out.numel() == 0) return;
  const Device device = args.state.device;
  ssu::Operands op = ssu::MakeOperands(args);
  const auto [variant, schedule] = CachedPlan(
      ssu::Variants(), ssu::Describe(op, args.batch_invariant), FactsOf(device), args.kernel);
  const bool has_workspace = args.workspace.data || args.workspace.allocate;
  void* const offsets = Acquire(args.workspace, has_workspace ? ssu::RisingOffsetsBytes(op) : 0);
  const DeviceGuard guard(device);
  NoteKernel("selective_state_update", variant->name);
  if (offsets) ssu::MakeOffsetsRise(op, offsets, stream);
  variant->launch(op, schedule, stream);
}

std::vector<std::string> SelectiveStateUpdateKernels() { return VariantNames(ssu::Variants()); }

}  // namespace warpkiln
