#include "kernels/moe/moe.h"

#include "kernels/common/checks.h"
#include "kernels/moe/plan.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

// Returns the bytes of the workspace. With a stream, it enqueues the layer too.
size_t Serve(const MoeArgs& given, std::optional<Stream> stream) {
  const MoeArgs args = moe::Checked(given);
  CheckOnGpu({"x", args.x});
  if (args.out.numel() == 0) return 0;
  const DeviceFacts& device = FactsOf(args.x.device);
  const moe::Problem problem = moe::Describe(args);
  const auto [variant, schedule] = CachedPlan(moe::Variants(), problem, device, args.kernel);
  const moe::Layer layer{args, problem, schedule, device};

  // The products check their tensors even to size a workspace, so they get addresses that nothing
  // real can have.
  Arena measure(reinterpret_cast<void*>(uintptr_t{1} << 62));
  variant->run(layer, measure, std::nullopt);
  if (stream) {
    Arena arena(Acquire(args.workspace, measure.used()));
    const DeviceGuard guard(args.x.device);
    variant->run(layer, arena, stream);
  }
  return measure.used();
}

}  // namespace

void Moe(const MoeArgs& args, Stream stream) { Serve(args, stream); }

size_t MoeWorkspaceBytes(const MoeArgs& args) { return Serve(args, std::nullopt); }

std::vector<std::string> MoeKernels() { return VariantNames(moe::Variants()); }

}  // namespace warpkiln
