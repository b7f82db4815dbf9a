// Whether strided tensors share memory. An exact answer is a knapsack problem, so exotic
// interleavings count as overlapping. Slices of one buffer along any one dimension do not.
#pragma once

#include "kernels/common/tensor.h"

namespace warpkiln {

bool MayOverlapItself(const TensorView& tensor);
bool MayOverlap(const TensorView& x, const TensorView& y);

}  // namespace warpkiln
