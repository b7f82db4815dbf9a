// DRAM would idle from one kernel's last load to the next one's first. So a kernel asks L2 for the
// start of its weights before it waits, which is safe even if the previous kernel writes them.
#pragma once

#include <algorithm>

#include "kernels/device/latency.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/matmul/product.h"

namespace warpkiln::matmul {

class WeightPrefetch {
 public:
  // The first tiles take `rows` rows of b. The grid has `blocks` blocks along x. Only a dense
  // product of one b that runs along K prefetches.
  WeightPrefetch(const Operands& op, int rows, const Schedule& schedule, int blocks)
      : data_(static_cast<const char*>(op.b.first.data)),
        row_stride_(op.b.first.row_stride * SizeOf(op.b_format.codes)),
        rows_(std::min(rows, op.n)),
        step_(blocks / schedule.splits),
        row_bytes_(int64_t{op.k} * SizeOf(op.b_format.codes)),
        order_(op.epilogue.order),
        is_split_(schedule.splits > 1) {
    if (op.experts || op.batch > 1 || op.b_is_kn) return;
    const uint32_t each_row = std::min<uint32_t>(schedule.prefetch_bytes / rows_, row_bytes_ / 4);
    bytes_ = RoundUp(each_row / (schedule.splits * schedule.parts), 128);
  }

  // By a block's first `warps` warps. Its part of K starts at `first_byte`, a multiple of 16.
  __device__ void Start(uint32_t first_byte, int warp, int warps) const {
    const uint32_t bytes = min(bytes_, row_bytes_ - first_byte) / 16 * 16;
    if (bytes > 0 && cute::elect_one_sync()) {
      const int first = (is_split_ ? sm90::ClusterIndex() : blockIdx.x) + warp * step_;
#pragma unroll 1
      for (int row = first; row < rows_; row += warps * step_) {
        PrefetchBytes(data_ + order_[row] * row_stride_ + first_byte, bytes);
      }
    }
    __syncwarp();
  }

 private:
  const char* data_;
  int64_t row_stride_;
  int rows_, step_;
  uint32_t row_bytes_, bytes_ = 0;
  RowOrder order_;
  bool is_split_;
};

}  // namespace warpkiln::matmul
