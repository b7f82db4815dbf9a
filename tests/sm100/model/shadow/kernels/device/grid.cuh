// Takes the place of the header of this name. The model runs one kernel at a time.
#pragma once

inline void cudaGridDependencySynchronize() {}

namespace warpkiln {
inline void AwaitPreviousKernel() {}
}  // namespace warpkiln
