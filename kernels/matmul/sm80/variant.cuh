// Makes a row of an op's table of variants from one tile of the mma.sync pipeline.
#pragma once

#include <string_view>

#include "kernels/matmul/sm80/pipeline.cuh"
#include "kernels/runtime/variants.h"

namespace warpkiln::sm80 {

// A Family has TileT, and these static functions of the op's types:
//   const char* Refusal(Problem, DeviceFacts), for reasons of its own;
//   Workload Describe(Problem);
//   Schedule ToSchedule(Option, Problem, DeviceFacts);
//   void Launch(Operands, Schedule, Stream).
template <class V, class Family>
V MakeVariant(std::string_view prefix) {
  using Problem = V::Problem;
  static constexpr Shape kShape = Family::TileT::shape();
  return {
      .name = Concat(prefix, "_", kShape.tokens, "x", kShape.rows),
      .refusal =
          [](const Problem& problem, const DeviceFacts& device) {
            const char* reason = Family::Refusal(problem, device);
            return reason ? reason : Refusal(kShape, Family::Describe(problem), device);
          },
      .schedules =
          [](const Problem& problem, const DeviceFacts& device) {
            std::vector<typename V::Schedule> schedules;
            for (const Option& option : Options(kShape, Family::Describe(problem), device)) {
              schedules.push_back(Family::ToSchedule(option, problem, device));
            }
            return schedules;
          },
      .launch = Family::Launch,
  };
}

}  // namespace warpkiln::sm80
