#include <algorithm>

#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/copy/copy.h"
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

struct CopyParams {
  Rows from, to;
  int64_t cols, count;
};

template <class Word>
__global__ void CopyKernel(const __grid_constant__ CopyParams p) {
  AwaitPreviousKernel();
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < p.count; i += step) {
    const int64_t row = i / p.cols, col = i % p.cols;
    static_cast<Word*>(p.to.data())[p.to.Offset(row, col)] =
        static_cast<const Word*>(p.from.data())[p.from.Offset(row, col)];
  }
}

void LaunchCopy(const TensorView& from, const TensorView& to, Stream stream) {
  constexpr int kThreads = 256;
  const CopyParams params{Rows(from), Rows(to), from.shape[-1], from.numel()};
  const LaunchShape shape{unsigned(std::min<int64_t>(CeilDiv(params.count, kThreads), 1 << 16)),
                          kThreads};
  NoteKernel("copy", "strided");
  switch (SizeOf(from.dtype)) {
    case 1:
      return Launch<CopyKernel<uint8_t>>(shape, params, stream);
    case 2:
      return Launch<CopyKernel<uint16_t>>(shape, params, stream);
    default:
      return Launch<CopyKernel<uint32_t>>(shape, params, stream);
  }
}

}  // namespace warpkiln
