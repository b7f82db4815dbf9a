// A tensor of fixed rank as a kernel sees it.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/common/tensor.h"

namespace warpkiln {

template <int kRank>
struct Strided {
  char* data = nullptr;         // Null for an argument that is absent.
  int64_t strides[kRank] = {};  // In bytes.
  DType dtype = DType::kFloat32;

  constexpr explicit operator bool() const { return data != nullptr; }

  // The address of an element. Trailing indices may be left out, and are then zero.
  template <class... Indices>
  constexpr char* At(Indices... indices) const {
    static_assert(sizeof...(indices) <= kRank);
    char* address = data;
    int axis = 0;
    ((address += strides[axis++] * uint32_t(indices)), ...);
    return address;
  }

  // Whether the last axis is contiguous, and every row starts at a multiple of `bytes`.
  bool RowsAlignedTo(int bytes) const {
    uint64_t bits = reinterpret_cast<uintptr_t>(data);
    for (int axis = 0; axis + 1 < kRank; ++axis) bits |= strides[axis];
    return strides[kRank - 1] == SizeOf(dtype) && bits % bytes == 0;
  }
};

// A view of lower rank gains axes of stride 0 at `missing_axis`.
template <int kRank>
Strided<kRank> MakeStrided(const TensorView& view, int missing_axis = kRank) {
  Strided<kRank> result{.data = static_cast<char*>(view.data), .dtype = view.dtype};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int shift = axis < missing_axis ? 0 : kRank - view.rank();
    result.strides[axis + shift] = view.strides[axis] * SizeOf(view.dtype);
  }
  return result;
}

template <int kRank>
Strided<kRank> MakeStrided(const std::optional<TensorView>& view, int missing_axis = kRank) {
  return view ? MakeStrided<kRank>(*view, missing_axis) : Strided<kRank>{};
}

}  // namespace warpkiln
