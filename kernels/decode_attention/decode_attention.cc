#include "kernels/decode_attention/decode_attention.h"

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/common/workspace.h"
#include "kernels/decode_attention/plan.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

using decode_attention::Operands;
using decode_attention::Schedule;

Plan<decode_attention::Variant> PlanFor(const DecodeAttentionArgs& args, const Operands& op) {
  return CachedPlan(decode_attention::Variants(), Describe(op), FactsOf(args.q.device),
                    args.kernel);
}

// Points `op` into the workspace at `base`, and returns the bytes that it takes.
size_t LayOut(Operands& op, const Schedule& schedule, void* base = nullptr) {
  if (!schedule.needs_workspace()) return 0;
  const size_t parts = size_t{op.batch} * op.heads * schedule.splits;
  Arena arena(base);
  op.masses = static_cast<decode_attention::Mass*>(arena.Take(parts * sizeof(*op.masses)));
  op.sums = static_cast<float*>(arena.Take(parts * op.dim * sizeof(float)));
  return arena.used();
}

// Whether there is anything to launch.
bool CheckCall(const DecodeAttentionArgs& args) {
  Validate(args);
  CheckOnGpu({"q", args.q});
  return args.out.numel() > 0;
}

}  // namespace

void DecodeAttention(const DecodeAttentionArgs& args, Stream stream) {
  if (!CheckCall(args)) return;
  Operands op = decode_attention::MakeOperands(args);
  const auto [variant, schedule] = PlanFor(args, op);
  LayOut(op, schedule, Acquire(args.workspace, LayOut(op, schedule)));
  const DeviceGuard guard(args.q.device);
  NoteKernel("decode_attention", variant->name);
  variant->launch(op, schedule, stream);
  if (schedule.needs_workspace()) LaunchAddSplits(op, schedule, stream);
}

size_t DecodeAttentionWorkspaceBytes(const DecodeAttentionArgs& args) {
  if (!CheckCall(args)) return 0;
  Operands op = decode_attention::MakeOperands(args);
  return LayOut(op, PlanFor(args, op).schedule);
}

std::vector<std::string> DecodeAttentionKernels() {
  return VariantNames(decode_attention::Variants());
}

}  // namespace warpkiln
