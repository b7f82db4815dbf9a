#include "kernels/matmul/sm100/planner.h"

#include "kernels/mx_gemm/sm100/variants.h"

namespace warpkiln::matmul::mx {
namespace {

const char* ScaledRefusal(const Problem& problem, const DeviceFacts& device) {
  const sm100::SpanShape shape = ScaledSpan(IsPacked(problem), problem.b_format.mx());
  if (const char* reason = Refusal(shape, problem, device)) {
    return reason;
  }
  if (const char* reason = UnlikeBlocks(problem)) return reason;
  if (!IsPadded(problem)) return nullptr;
  if (problem.k < 128 || problem.k % 64) {
    return "e2m1 beside an 8-bit format needs a K that is a multiple of 64, and at least 128";
  }
  if (problem.b_format.mx() == MxFormat::kE2M1 && !problem.b_is_aligned_to_32) {
    return "e2m1 weights beside an 8-bit format need 32-byte aligned rows";
  }
  return nullptr;
}

std::vector<Schedule> ScaledSchedules(const Problem& problem, const DeviceFacts& device) {
  const sm100::SpanShape shape = ScaledSpan(IsPacked(problem), problem.b_format.mx());
  std::vector<Schedule> schedules = Schedules(shape, problem, device);
  for (Schedule& schedule : schedules) schedule.takes_a_as_given = true;
  return schedules;
}

const char* WideningRefusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = NoNvfp4(problem, device)) return reason;
  if (problem.batch_invariant && !ScaledRefusal(problem, device)) {
    return "its bits differ from those of sm100_scaled";
  }
  const sm100::SpanShape shape = WideningSpan(problem.b_format.mx(), problem.planes());
  return Refusal(shape, problem, device);
}

std::vector<Schedule> WideningSchedules(const Problem& problem, const DeviceFacts& device) {
  constexpr float kConversionUs = 2;  // Of an `a` that sm100_scaled would take as it is.
  const sm100::SpanShape shape = WideningSpan(problem.b_format.mx(), problem.planes());
  auto schedules = Schedules(shape, problem, device);
  for (Schedule& schedule : schedules)
    schedule.cost_us += problem.a_format.is_mx() ? kConversionUs : 0;
  return schedules;
}

}  // namespace

Variant ScaledVariant(LaunchFunction launch) {
  return {"sm100_scaled", ScaledRefusal, ScaledSchedules, launch};
}

Variant WideningVariant(LaunchFunction launch) {
  return {"sm100_widening", WideningRefusal, WideningSchedules, launch};
}

}  // namespace warpkiln::matmul::mx
