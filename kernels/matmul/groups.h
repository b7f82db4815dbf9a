// How a grouped product shares the rows of `a` out among experts.
#pragma once

#include <optional>

#include "kernels/common/tensor.h"
#include "kernels/quantize/used_rows.h"

namespace warpkiln {

// Neither is given for a dense product. The values stay on the GPU.
struct Groups {
  // (E,): each group's end row in a (T, K). They are clamped to rise, and to end within T.
  std::optional<TensorView> offsets;
  // (E,): the rows used of each matrix in a (E, max_m, K). They are clamped to 0..max_m.
  std::optional<TensorView> counts;
  // The offsets are known to rise, and the kernel that wrote them has listed the tiles too.
  bool are_listed = false;

  explicit operator bool() const { return offsets || counts; }
  const TensorView& sizes() const { return offsets ? *offsets : *counts; }
  int experts() const { return sizes().shape[0]; }
  UsedRows used_rows(const TensorView& a) const {
    if (are_listed) {
      return {static_cast<const int*>(offsets->data) + experts() - 1, 0, uint32_t(a.shape[-2])};
    }
    if (!counts) return {};
    return {static_cast<const int*>(counts->data), counts->strides[0], uint32_t(a.shape[-2])};
  }
};

// Exactly one of the two is given, and it and the rank of `a` suit that many experts.
void CheckGroups(const Groups& groups, const TensorView& a, int64_t experts);

// The most rows that one group can have.
inline int MaxGroupRows(const TensorView& a) { return a.shape[-2]; }

}  // namespace warpkiln
