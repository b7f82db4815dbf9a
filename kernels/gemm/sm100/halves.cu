#include "kernels/gemm/sm100/halves.cuh"
#include "kernels/gemm/sm100/variants.h"

namespace warpkiln::matmul::halves {

template <sm100::CtaGroup kGroup>
static Variant TmemVariant(const char* name, decltype(&sm100::Schedules) schedules) {
  return {name, std::bind_front(sm100::Refusal, SpanOf(kGroup)),
          std::bind_front(schedules, SpanOf(kGroup)), TmemProduct<kGroup>::Launch};
}

static const char* PairRefusal(const Problem& problem, const DeviceFacts&) {
  return problem.batch_invariant ? "its bits may differ from those of sm100_single" : nullptr;
}

void AddTmemVariants(Table& table) {
  table.push_back(TmemVariant<sm100::CtaGroup::kOne>("sm100_single", sm100::Schedules));
  table.push_back(Refusing(
      PairRefusal, TmemVariant<sm100::CtaGroup::kPair>("sm100_paired", sm100::PairSchedules)));
}

}  // namespace warpkiln::matmul::halves
