#include <cstring>

#include "kernels/build_config.h"
#include "kernels/common/fail.h"
#include "kernels/matmul/sm80/variant.cuh"
#include "kernels/mx_gemm/sm120/packed_step.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

// One tile only: with few rows memory is the limit, and the sm80 kernels do as well.
struct ByBothWidths {
  using TileT = sm80::ByteTile;

  static auto With(const Problem& problem, auto body) {
    using enum MxFormat;
    const MxFormat a = problem.a_format.mx(), b = problem.b_format.mx();
    if (b == kNvfp4) return body((PackedStep<TileT, kNvfp4>*)nullptr);
    if (a == kE2M1 && b == kE2M1) return body((PackedStep<TileT, kE2M1>*)nullptr);
    if (a == kE2M1) return body((ScaledStep<TileT, 4, 8>*)nullptr);
    if (b == kE2M1) return body((ScaledStep<TileT, 8, 4>*)nullptr);
    return body((ScaledStep<TileT, 8, 8>*)nullptr);
  }
};

static const char* Refusal(const Problem& problem, const DeviceFacts& device) {
#ifndef WARPKILN_EMULATE_SM120
  if (device.arch / 10 != 12) return "it needs an sm_120 or sm_121 GPU";
  // Code with the suffix "a" runs on that one chip.
  const auto built = [](const std::string& arch) { return strstr(WARPKILN_ARCHS, arch.c_str()); };
  if (!built("sm_120f") && !built(Concat("sm_", device.arch, "f")) &&
      !built(Concat("sm_", device.arch, "a"))) {
    return "this build has no code of it for the GPU";
  }
#endif
  return UnlikeBlocks(problem);
}

void AddSm120Variants(Table& table) {
  // Its bits differ from those of the sm80 kernels, so for equal bits it must win for every M.
  const auto amend = [](const Problem& problem, const DeviceFacts&, Schedule& schedule) {
    schedule.takes_a_as_given = true;
    if (problem.batch_invariant) schedule.cost_us /= sm80::kStandIn;
  };
  table.push_back(Refusing(Refusal, Amending(amend, sm80::MakeVariant<ByBothWidths>("sm120"))));
}

}  // namespace warpkiln::matmul::mx
