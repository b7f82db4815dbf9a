#include "kernels/matmul/product.h"

#include "kernels/common/fail.h"

namespace warpkiln::matmul {

std::string Schedule::Label() const {
  return Concat("tokens=", tile_rows, ",rows=", weight_rows, ",splits=", splits, ",parts=", parts,
                ",teams=", teams, ",stages=", stages, ",pair=", pair_m, ",blocks=", blocks,
                admits_late ? ",late=1" : "", gathers ? ",gathers=1" : "");
}

Variant Refusing(decltype(Variant::refusal) refusal, Variant variant) {
  variant.refusal = [refusal, own = variant.refusal](const Problem& problem,
                                                     const DeviceFacts& device) {
    const char* reason = refusal(problem, device);
    return reason ? reason : own(problem, device);
  };
  return variant;
}

Variant Amending(std::function<void(const Problem&, const DeviceFacts&, Schedule&)> amend,
                 Variant variant) {
  variant.schedules = [amend, own = variant.schedules](const Problem& problem,
                                                       const DeviceFacts& device) {
    std::vector<Schedule> schedules = own(problem, device);
    for (Schedule& schedule : schedules) amend(problem, device, schedule);
    return schedules;
  };
  return variant;
}

}  // namespace warpkiln::matmul
