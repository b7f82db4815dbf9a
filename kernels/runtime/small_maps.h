// On Blackwell, some drivers set bit 85 in the map of a tensor under 128 KiB, and copies through it
// then fault now and again. Clearing the bit is NVIDIA's remedy.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/common/matrix.h"

namespace warpkiln {

inline void MendIfSmall(CUtensorMap& map, const MatrixStack& stack, int64_t rows,
                        int64_t row_bytes) {
  static const bool has_blackwell = [] {
    int devices = 0, major = 0;
    cudaGetDeviceCount(&devices);
    for (int device = 0; device < devices; ++device) {
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
      if (major >= 10 && major <= 12) return true;
    }
    return false;
  }();
  const int64_t last_row =
      (stack.layers - 1) * stack.layer_stride + stack.first.Offset(rows - 1, 0);
  if (has_blackwell && last_row * SizeOf(stack.first.dtype) + row_bytes < 128 << 10) {
    map.opaque[1] &= ~(uint64_t{1} << 21);
  }
}

}  // namespace warpkiln
