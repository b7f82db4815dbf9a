// Moves a run of neighbouring elements of a row.
#pragma once

#include <algorithm>

#include "kernels/common/matrix.h"
#include "kernels/device/convert.cuh"

namespace warpkiln {

inline constexpr int kRun = 8;

template <class T>
using Run = Vector<T, kRun>;

// Whether a tensor is a matrix in which every run is whole and aligned.
inline bool HasVectorRuns(const TensorView& tensor) {
  const Rows rows(tensor);
  return rows.is_matrix() && tensor.shape[-1] % kRun == 0 &&
         rows.matrix().RowsAlignedTo(std::min(16, kRun * SizeOf(tensor.dtype)));
}

// A run is one access with kVectors, which needs HasVectorRuns(), and one an element without.
// `col` is a multiple of kRun. Past the end of the row, loads give zeros and stores are dropped.
template <class T, bool kVectors>
class RowAccess {
 public:
  explicit RowAccess(const TensorView& tensor)
      : rows_(tensor), cols_(tensor.shape[-1]), has_vectors_(HasVectorRuns(tensor)) {}

  __device__ bool runs_down() const { return !kVectors && rows_.matrix().row_stride == 1; }

  __device__ Run<T> Load(uint32_t row, int col) const {
    const T* first = At(row, col);
    if constexpr (kVectors) {
      Bits bits{};
      if (col < cols_) bits = *reinterpret_cast<const Bits*>(first);
      return BitCast<Run<T>>(bits);
    } else {
      Run<T> run{};
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (col + i < cols_) run.values[i] = first[i * rows_.col_stride()];
      }
      return run;
    }
  }

  __device__ void Store(uint32_t row, int col, const Run<T>& run) const {
    T* first = At(row, col);
    if (kVectors || has_vectors_) {
      if (col < cols_) *reinterpret_cast<Bits*>(first) = BitCast<Bits>(run);
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (col + i < cols_) first[i * rows_.col_stride()] = run.values[i];
      }
    }
  }

 private:
  using Bits = Vector<uint32_t, sizeof(Run<T>) / 4>;

  __device__ T* At(uint32_t row, int col) const {
    return static_cast<T*>(rows_.data()) +
           (kVectors ? row * rows_.matrix().row_stride + col : rows_.Offset(row, col));
  }

  Rows rows_;
  int cols_;
  bool has_vectors_;  // For stores, where only another tensor of the call has none.
};

}  // namespace warpkiln
