#include "kernels/common/tensor.h"

#include <algorithm>
#include <ostream>

#include "kernels/common/fail.h"

namespace warpkiln {

Dims::Dims(const int64_t* values, int rank) : rank_(rank) {
  if (rank < 0 || rank > kMaxRank) {
    Fail<ValueError>("a tensor has ", rank, " dimensions, expected at most ", kMaxRank);
  }
  std::copy_n(values, rank, values_);
}

bool Dims::operator==(const Dims& other) const {
  return rank_ == other.rank_ && std::equal(values_, values_ + rank_, other.values_);
}

int64_t Dims::Product(int count) const {
  int64_t product = 1;
  for (int i = 0; i < count; ++i) product *= values_[i];
  return product;
}

Dims Dims::With(int i, int64_t value) const {
  Dims copy = *this;
  copy[i] = value;
  return copy;
}

TensorView TensorView::Contiguous(const void* data, DType dtype, const Dims& shape, Device device) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= shape[i];
  }
  return {const_cast<void*>(data), dtype, shape, strides, device};
}

std::ostream& operator<<(std::ostream& out, const Device& device) {
  if (device.is_cpu()) return out << "cpu";
  return out << (device.kind == Device::Kind::kRocm ? "rocm:" : "cuda:") << device.index;
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (int i = 0; i < dims.rank(); ++i) out << (i ? ", " : "") << dims[i];
  return out << (dims.rank() == 1 ? ",)" : ")");
}

}  // namespace warpkiln
