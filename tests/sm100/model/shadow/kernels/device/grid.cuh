// Takes the place of the header of this name. The model runs one kernel at a time.
#pragma once

#include "tests/sm100/model/machine.h"

inline void cudaGridDependencySynchronize() { model::Self().awaited_previous_kernel = true; }

namespace warpkiln {
inline void AwaitPreviousKernel() { cudaGridDependencySynchronize(); }
}  // namespace warpkiln
