#include <algorithm>

#include "kernels/common/divisor.h"
#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/copy/copy.h"
#include "kernels/copy/unaligned.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kThreads = 256, kSide = 64;

struct CopyParams {
  Rows from, to;
  int64_t rows, cols;
  const char* end;  // Of `from`.
  Divisor runs;     // Of 16 bytes, in a row.
};

template <class Word>
static __device__ Word& At(const Rows& rows, int64_t row, int64_t col) {
  return static_cast<Word*>(rows.data())[rows.Offset(row, col)];
}

// Any strides.
template <class Word>
__global__ void CopyElements(const __grid_constant__ CopyParams p) {
  AwaitPreviousKernel();
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < p.rows * p.cols; i += step) {
    At<Word>(p.to, i / p.cols, i % p.cols) = At<Word>(p.from, i / p.cols, i % p.cols);
  }
}

// From contiguous rows to aligned ones, 16 bytes a thread.
template <class Word>
__global__ void Realign(const __grid_constant__ CopyParams p) {
  constexpr int kRun = 16 / sizeof(Word);
  const uint32_t items = p.rows * p.runs.value(), step = gridDim.x * kThreads;
  AwaitPreviousKernel();
  for (uint32_t i = blockIdx.x * kThreads + threadIdx.x; i < items; i += step) {
    const auto [row, run] = p.runs.Divide(i);
    const int col = run * kRun, count = p.cols - col;
    const Word* from = &At<Word>(p.from, row, col);
    Word* to = &At<Word>(p.to, row, col);
    if (!UnalignedBytes::CanLoad(reinterpret_cast<const char*>(from), p.end)) {
      for (int j = 0; j < min(kRun, count); ++j) to[j] = from[j];
      continue;
    }
    UnalignedBytes words;
    words.Load(reinterpret_cast<const char*>(from));
    if (count >= kRun) {
      *reinterpret_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
      continue;
    }
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      if (j < count) to[j] = words[j * sizeof(Word) / 4] >> j * sizeof(Word) % 4 * 8;
    }
  }
}

// From a matrix whose columns are contiguous. A square crosses shared memory.
template <class Word>
__global__ __launch_bounds__(kThreads) void Transpose(const __grid_constant__ CopyParams p) {
  __shared__ Word square[kSide][kSide + 4 / sizeof(Word)];
  const Matrix &from = p.from.matrix(), &to = p.to.matrix();
  const int64_t down = CeilDiv(p.rows, kSide), squares = down * CeilDiv(p.cols, kSide);
  const int x = threadIdx.x % kSide, first_y = threadIdx.x / kSide;
  AwaitPreviousKernel();
  for (int64_t i = blockIdx.x; i < squares; i += gridDim.x) {
    const int64_t top = i % down * kSide, left = i / down * kSide;
    const int rows = min(p.rows - top, int64_t{kSide}), cols = min(p.cols - left, int64_t{kSide});
    const Word* source = static_cast<const Word*>(from.data) + from.Offset(top + x, left + first_y);
    Word* target = static_cast<Word*>(to.data) + to.Offset(top + first_y, left + x);
#pragma unroll
    for (int y = 0; y < kSide; y += kThreads / kSide) {
      if (x < rows && first_y + y < cols) square[first_y + y][x] = source[y * from.col_stride];
    }
    __syncthreads();
#pragma unroll
    for (int y = 0; y < kSide; y += kThreads / kSide) {
      if (x < cols && first_y + y < rows) target[y * to.row_stride] = square[x][first_y + y];
    }
    __syncthreads();
  }
}

template <class Word>
static void LaunchCopyOf(const CopyParams& p, Stream stream) {
  const auto shape = [](int64_t blocks) {
    return LaunchShape{unsigned(std::min<int64_t>(blocks, 1 << 16)), kThreads};
  };
  const int64_t runs = p.rows * p.runs.value();
  if (p.from.col_stride() == 1 && p.to.RowsAlignedTo(16) && runs < INT32_MAX) {
    return Launch<Realign<Word>>(shape(CeilDiv(runs, kThreads)), p, stream);
  }
  if (p.from.is_matrix() && p.to.is_matrix() && p.from.matrix().row_stride == 1) {
    return Launch<Transpose<Word>>(shape(CeilDiv(p.rows, kSide) * CeilDiv(p.cols, kSide)), p,
                                   stream);
  }
  Launch<CopyElements<Word>>(shape(CeilDiv(p.rows * p.cols, kThreads)), p, stream);
}

void LaunchCopy(const TensorView& from, const TensorView& to, Stream stream) {
  const int size = SizeOf(from.dtype);
  CopyParams p{Rows(from), Rows(to), RowCount(from), from.shape[-1]};
  p.end = static_cast<const char*>(from.data) + (p.from.Offset(p.rows - 1, p.cols - 1) + 1) * size;
  p.runs = Divisor(CeilDiv(p.cols * size, 16));
  NoteKernel("copy", "strided");
  (size == 1   ? LaunchCopyOf<uint8_t>
   : size == 2 ? LaunchCopyOf<uint16_t>
               : LaunchCopyOf<uint32_t>)(p, stream);
}

}  // namespace warpkiln
