#include <cstring>

#include "kernels/build_config.h"
#include "kernels/mx_gemm/sm120/step.cuh"
#include "kernels/mx_gemm/sm120/variants.h"
#include "kernels/mx_gemm/sm80/family.cuh"

namespace warpkiln::mx_gemm {

// One tile only: with few rows memory is the limit, and the sm80 kernels do as well.
struct ScaledFamily {
  using TileT = sm80::ByteTile;

  // Returns body(Step*), with the step for the problem's formats.
  template <class Body>
  static auto WithStep(const Problem& problem, Body body) {
    const auto with_tokens = [&]<int kBits>() {
      if (problem.format == MxFormat::kE2M1) return body((ScaledStep<TileT, kBits, 4>*)nullptr);
      return body((ScaledStep<TileT, kBits, 8>*)nullptr);
    };
    return problem.a_format == MxFormat::kE2M1 ? with_tokens.template operator()<4>()
                                               : with_tokens.template operator()<8>();
  }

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
    return problem.a_is_mx ? nullptr : "a must be in an MX format";
  }

  static sm80::Workload Describe(const Problem& problem) {
    return WorkloadOf(problem,
                      WithStep(problem, []<class Step>(Step*) { return Step::encoding(); }));
  }

  static Schedule ToSchedule(const sm80::Option& option, const Problem&, const DeviceFacts&) {
    Schedule schedule = ScheduleOf(TileT::shape(), option);
    schedule.takes_mx_a = true;
    return schedule;
  }

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    WithStep(op.problem, [&]<class Step>(Step*) { LaunchStep<Step>(op, schedule, stream); });
  }
};

void AddSm120Variants(std::vector<Variant>& table) {
  table.push_back(sm80::MakeVariant<Variant, ScaledFamily>("sm120"));
}

}  // namespace warpkiln::mx_gemm
