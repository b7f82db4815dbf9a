// How a grouped product shares the rows of `a` out among experts.
#pragma once

#include <optional>

#include "kernels/common/tensor.h"
#include "kernels/quantize/used_rows.h"

namespace warpkiln {

// No tensor is given for a dense product. The values stay on the GPU.
struct Groups {
  // (E,): each group's end row in a (T, K). They are clamped to rise, and to end within T.
  std::optional<TensorView> offsets;
  // (E,): the rows used of each matrix in a (E, max_m, K). They are clamped to 0..max_m.
  std::optional<TensorView> counts;
  // (T,): each row's expert. A group is a run of equal values, and one out of range is padding.
  std::optional<TensorView> row_experts;
  // With offsets, each group starts at a multiple of this, after padding.
  int64_t alignment = 1;
  // The offsets are known to rise, and the kernel that wrote them has listed the tiles too.
  bool are_listed = false;

  explicit operator bool() const { return offsets || counts || row_experts; }
  const TensorView& values() const { return offsets ? *offsets : counts ? *counts : *row_experts; }
  // Its rows become zero in the result.
  bool has_padding() const { return row_experts || alignment > 1; }
  UsedRows used_rows(const TensorView& a) const {
    if (are_listed) {
      return {static_cast<const int*>(offsets->data) + offsets->shape[0] - 1, 0,
              uint32_t(a.shape[-2])};
    }
    if (!counts) return {};
    return {static_cast<const int*>(counts->data), counts->strides[0], uint32_t(a.shape[-2])};
  }
};

// Exactly one tensor is given, and it and the rank of `a` suit that many experts.
void CheckGroups(const Groups& groups, const TensorView& a, int64_t experts);

// The most rows that one group can have.
inline int MaxGroupRows(const TensorView& a) { return a.shape[-2]; }

}  // namespace warpkiln
