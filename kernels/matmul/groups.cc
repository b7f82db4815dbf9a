#include "kernels/matmul/groups.h"

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"

namespace warpkiln {

void CheckGroups(const Groups& groups, const TensorView& a, int64_t experts) {
  if (groups.offsets.has_value() == groups.counts.has_value()) {
    Fail<ValueError>("offsets and counts are both ", groups ? "given" : "None",
                     ", expected exactly one of them");
  }
  const Arg sizes{groups.offsets ? "offsets" : "counts", groups.sizes()};
  CheckDType(sizes, {DType::kInt32});
  CheckShape(sizes, {experts}, "(E,)");
  CheckExtent("b", "experts", experts);
  if (groups.offsets) {
    CheckRank({"a", a}, 2, 2, "(T, K) with offsets");
  } else {
    CheckRank({"a", a}, 3, 3, "(E, max_m, K) with counts");
    CheckShape({"a", a}, a.shape.With(0, experts), "(E, max_m, K)");
  }
}

}  // namespace warpkiln
