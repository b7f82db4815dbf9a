// Element types.
#pragma once

#include <cstdint>
#include <iosfwd>

namespace warpkiln {

// Types that no op takes are listed too, so that an error can say what came.
enum class DType : uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kE4M3,
  kE5M2,
  kE8M0,
  kE2M1x2,  // Two values a byte, which counts as one element.
  kFloat64,
  kE4M3Fnuz,
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kOther,
};

constexpr int SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
    case DType::kInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kInt16:
      return 2;
    default:
      return 1;
  }
}

// Prints torch's name for the type.
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace warpkiln
