// The arguments that every op takes: tensors, a stream and a workspace. None owns its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>

#include "kernels/common/dtype.h"

namespace warpkiln {

// A cudaStream_t or a hipStream_t.
using Stream = void*;

struct Device {
  enum class Kind : uint8_t { kCpu, kCuda, kRocm };
  Kind kind = Kind::kCuda;
  int index = 0;

  bool is_cpu() const { return kind == Kind::kCpu; }
  bool operator==(const Device& other) const { return kind == other.kind && index == other.index; }
};

// Sizes or strides. A negative index counts from the end.
class Dims {
 public:
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(const int64_t* values, int rank);
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), int(values.size())) {}

  int rank() const { return rank_; }
  int64_t operator[](int i) const { return values_[i < 0 ? i + rank_ : i]; }
  int64_t& operator[](int i) { return values_[i < 0 ? i + rank_ : i]; }
  bool operator==(const Dims& other) const;

  // The product of the first `count` values.
  int64_t Product(int count) const;
  // A copy with value `i` replaced.
  Dims With(int i, int64_t value) const;

 private:
  int64_t values_[kMaxRank] = {};
  int rank_ = 0;
};

struct TensorView {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;  // In elements, and not negative.
  Device device;

  static TensorView Contiguous(const void* data, DType dtype, const Dims& shape,
                               Device device = {});

  int rank() const { return shape.rank(); }
  int64_t numel() const { return shape.Product(rank()); }
};

// Scratch memory on the op's device, 256-byte aligned and valid until the op has run on its stream.
// Give either a buffer of the size that the op's query returns, or a function that makes one.
struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
  std::function<void*(size_t bytes)> allocate;
};

std::ostream& operator<<(std::ostream& out, const Device& device);
std::ostream& operator<<(std::ostream& out, const Dims& dims);

}  // namespace warpkiln
