#include <string>

#include "kernels/device/sm90/barrier.cuh"

// It returns a std::string, so it links only if nvcc follows this repository's ABI.
std::string CutlassOwner() {
#if defined(DOWNSTREAM_CUDA) && defined(DOWNSTREAM_CUTLASS)
  return "downstream";
#else
  return "warpkiln";
#endif
}
