// DRAM would idle from one kernel's last load to the next one's first. So a kernel asks L2 for the
// start of its weights before it waits, which is safe even if the previous kernel writes them.
#pragma once

#include <algorithm>

#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/device/latency.cuh"
#include "kernels/device/sm90/barrier.cuh"

namespace warpkiln {

class WeightPrefetch {
 public:
  // A kernel that starts as the previous one ends can ask for all that DRAM delivers in the gap.
  // One that starts beside it competes with its loads, and one that DRAM does not limit gains
  // little.
  static constexpr int kUsualBytes = 2'000'000, kGapBytes = 4'000'000;

  WeightPrefetch() = default;

  // The first tiles take `rows` rows, which suit TMA. The grid has `blocks` blocks along x, in
  // clusters of `splits` where K is split.
  WeightPrefetch(const Matrix& weights, int rows, int64_t row_bytes, int splits, int blocks,
                 int total_bytes = kUsualBytes)
      : data_(static_cast<const char*>(weights.data)),
        row_stride_(weights.row_stride * SizeOf(weights.dtype)),
        rows_(rows),
        step_(blocks / splits),
        row_bytes_(row_bytes),
        bytes_(RoundUp(std::min<int64_t>(total_bytes / rows, row_bytes / 4) / splits, 128)),
        is_split_(splits > 1) {}

  // By a block's first `warps` warps. Its part of K starts at `first_byte`, a multiple of 16.
  __device__ void Start(uint32_t first_byte, int warp, int warps) const {
    const uint32_t bytes = min(bytes_, row_bytes_ - first_byte) / 16 * 16;
    if (bytes > 0 && cute::elect_one_sync()) {
      const int first = (is_split_ ? sm90::ClusterIndex() : blockIdx.x) + warp * step_;
#pragma unroll 1
      for (int row = first; row < rows_; row += warps * step_) {
        PrefetchBytes(data_ + row * row_stride_ + first_byte, bytes);
      }
    }
    __syncwarp();
  }

 private:
  const char* data_ = nullptr;
  int64_t row_stride_ = 0;
  int rows_ = 0, step_ = 0;
  uint32_t row_bytes_ = 0, bytes_ = 0;
  bool is_split_ = false;
};

}  // namespace warpkiln
