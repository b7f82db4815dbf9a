#include "kernels/matmul/sm100/planner.h"

#include "kernels/mx_gemm/sm100/variants.h"

namespace warpkiln::mx_gemm {
namespace {

using sm100::Sizes;

const char* ScaledRefusal(const Problem& problem, const DeviceFacts& device) {
  const sm100::SpanShape shape = ScaledSpan(IsPacked(problem), problem.format);
  if (const char* reason = Refusal(shape, Sizes::Of(problem), problem.b_suits_tma, device)) {
    return reason;
  }
  if (!problem.a_is_mx) return "a must be in an MX format";
  if (!IsPadded(problem)) return nullptr;
  if (problem.k < 128 || problem.k % 64) {
    return "e2m1 beside an 8-bit format needs a K that is a multiple of 64, and at least 128";
  }
  if (problem.format == MxFormat::kE2M1 && !problem.b_aligned_to_32) {
    return "e2m1 weights beside an 8-bit format need 32-byte aligned rows";
  }
  return nullptr;
}

std::vector<Schedule> ScaledSchedules(const Problem& problem, const DeviceFacts& device) {
  const sm100::SpanShape shape = ScaledSpan(IsPacked(problem), problem.format);
  return AsSchedules(Tilings(shape, Sizes::Of(problem), true, device),
                     Schedule{.takes_mx_a = true});
}

const char* WideningRefusal(const Problem& problem, const DeviceFacts& device) {
  const sm100::SpanShape shape = WideningSpan(problem.format, problem.planes());
  return Refusal(shape, Sizes::Of(problem), problem.b_suits_tma, device);
}

std::vector<Schedule> WideningSchedules(const Problem& problem, const DeviceFacts& device) {
  constexpr float kConversionUs = 2;  // Of an `a` that sm100_scaled would take as it is.
  const sm100::SpanShape shape = WideningSpan(problem.format, problem.planes());
  auto schedules = AsSchedules(Tilings(shape, Sizes::Of(problem), true, device), Schedule{});
  for (Schedule& schedule : schedules) schedule.cost_us += problem.a_is_mx ? kConversionUs : 0;
  return schedules;
}

}  // namespace

Variant ScaledVariant(LaunchFunction launch) {
  return {"sm100_scaled", ScaledRefusal, ScaledSchedules, launch};
}

Variant WideningVariant(LaunchFunction launch) {
  return {"sm100_widening", WideningRefusal, WideningSchedules, launch};
}

}  // namespace warpkiln::mx_gemm
