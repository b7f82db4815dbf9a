#include "kernels/common/overlap.h"

namespace warpkiln {
namespace {

// The bytes from the first element to the end of the last, ignoring the dimensions whose stride
// is a multiple of `period`. A period of 0 ignores none.
int64_t Span(const TensorView& tensor, int64_t period = 0) {
  const int size = SizeOf(tensor.dtype);
  int64_t span = size;
  for (int i = 0; i < tensor.rank(); ++i) {
    const int64_t stride = tensor.strides[i] * size;
    if (period == 0 || stride % period != 0) span += (tensor.shape[i] - 1) * stride;
  }
  return span;
}

// Whether, modulo one of x's strides, the tensors keep to separate ranges, as column slices do.
// y starts `distance` bytes after x.
bool Interleaved(const TensorView& x, const TensorView& y, int64_t distance) {
  for (int i = 0; i < x.rank(); ++i) {
    const int64_t period = x.strides[i] * SizeOf(x.dtype);
    if (period == 0) continue;
    const int64_t offset = (distance % period + period) % period;
    if (Span(x, period) <= offset && offset + Span(y, period) <= period) return true;
  }
  return false;
}

}  // namespace

bool MayOverlapItself(const TensorView& tensor) {
  if (tensor.numel() == 0) return false;
  for (int i = 0; i < tensor.rank(); ++i) {
    if (tensor.shape[i] == 1) continue;
    // One step along i must clear everything that the finer dimensions reach.
    int64_t reach = 0;
    for (int j = 0; j < tensor.rank(); ++j) {
      if (j != i && tensor.strides[j] <= tensor.strides[i]) {
        reach += (tensor.shape[j] - 1) * tensor.strides[j];
      }
    }
    if (tensor.strides[i] <= reach) return true;
  }
  return false;
}

bool MayOverlap(const TensorView& x, const TensorView& y) {
  if (x.numel() == 0 || y.numel() == 0) return false;
  const int64_t distance = reinterpret_cast<intptr_t>(y.data) - reinterpret_cast<intptr_t>(x.data);
  if (distance >= Span(x) || -distance >= Span(y)) return false;
  return !Interleaved(x, y, distance) && !Interleaved(y, x, -distance);
}

}  // namespace warpkiln
