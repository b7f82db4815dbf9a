#include "kernels/matmul/groups.h"

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"

namespace warpkiln {

void CheckGroups(const Groups& groups, const TensorView& a, int64_t experts) {
  CheckExtent("b", "experts", experts);
  if (groups.alignment < 1 || groups.alignment > kMaxExtent) {
    Fail<ValueError>("alignment is ", groups.alignment, ", expected 1 to ", kMaxExtent);
  }
  if (groups.alignment > 1 && !groups.offsets) {
    Fail<ValueError>("alignment is ", groups.alignment, ", expected 1 because offsets is None");
  }
  if (groups.row_experts) {
    if (groups.offsets || groups.counts) {
      Fail<ValueError>("row_experts and ", groups.offsets ? "offsets" : "counts",
                       " are both given, expected exactly one of them");
    }
    const Arg ids{"row_experts", groups.row_experts};
    CheckDType(ids, {DType::kInt32});
    CheckRank({"a", a}, 2, 2, "(T, K) with row_experts");
    return CheckShape(ids, {a.shape[0]}, "(T,)");
  }
  if (groups.offsets.has_value() == groups.counts.has_value()) {
    Fail<ValueError>("offsets and counts are both ", groups ? "given" : "None",
                     ", expected exactly one of them");
  }
  const Arg sizes{groups.offsets ? "offsets" : "counts", groups.values()};
  CheckDType(sizes, {DType::kInt32});
  CheckShape(sizes, {experts}, "(E,)");
  if (groups.offsets) {
    CheckRank({"a", a}, 2, 2, "(T, K) with offsets");
  } else {
    CheckRank({"a", a}, 3, 3, "(E, max_m, K) with counts");
    CheckShape({"a", a}, a.shape.With(0, experts), "(E, max_m, K)");
  }
}

}  // namespace warpkiln
