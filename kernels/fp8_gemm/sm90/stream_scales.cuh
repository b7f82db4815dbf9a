// Brings scales into a stage of the streaming kernel. They have any strides and dtype, so TMA
// cannot.
#pragma once

#include "kernels/common/math.h"
#include "kernels/common/matrix.h"
#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/barrier.cuh"

namespace warpkiln::matmul::fp8 {

// One lane's walk along K through a matrix of scales. It takes every kRowStep-th row from `row` up
// to `end_row`, at most kMaxRows of them, and every kBlockStep-th column from `block` on.
template <int kRowStep, int kMaxRows, int kBlockStep = 1>
class ScaleCursor {
 public:
  __device__ ScaleCursor(const Matrix& scales, int row, int end_row, int block)
      : dtype_(scales.dtype), count_(min(CeilDiv(end_row - row, kRowStep), kMaxRows)) {
    const int size = SizeOf(dtype_);
    from_ = static_cast<const char*>(scales.data) + scales.Offset(row, block) * size;
    row_step_ = scales.row_stride * kRowStep * size;
    block_step_ = scales.col_stride * kBlockStep * size;
  }

  __device__ bool is_async() const { return dtype_ == DType::kFloat32; }

  // Copies the current column to to[0], to[kRowStep], ... The caller then calls ArriveAfterCopies.
  __device__ void CopyNext(float* to) {
    const char* from = from_;
    from_ += block_step_;
    if (is_async()) {
#pragma unroll(kMaxRows <= 4 ? kMaxRows : 1)
      for (int i = 0; i < (kMaxRows <= 4 ? kMaxRows : count_); ++i, from += row_step_) {
        if (i < count_) sm90::CopyWordAsync(to + i * kRowStep, from);
      }
    } else {
      // This waits for each load, but along K most of them hit L1.
#pragma unroll 1
      for (int i = 0; i < count_; ++i, from += row_step_) {
        to[i * kRowStep] = LoadFloat(from, dtype_, 0);
      }
    }
  }

 private:
  const char* from_;
  int64_t row_step_, block_step_;  // In bytes.
  DType dtype_;
  int count_;
};

}  // namespace warpkiln::matmul::fp8
