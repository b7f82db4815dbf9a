#include "kernels/common/dtype.h"

#include <iterator>
#include <ostream>

namespace warpkiln {

std::ostream& operator<<(std::ostream& out, DType dtype) {
  static constexpr const char* kNames[] = {"float32",
                                           "float16",
                                           "bfloat16",
                                           "float8_e4m3fn",
                                           "float8_e5m2",
                                           "float8_e8m0fnu",
                                           "float4_e2m1fn_x2",
                                           "float64",
                                           "float8_e4m3fnuz",
                                           "bool",
                                           "uint8",
                                           "int8",
                                           "int16",
                                           "int32",
                                           "int64",
                                           "another dtype"};
  static_assert(std::size(kNames) == static_cast<size_t>(DType::kOther) + 1);
  return out << kNames[static_cast<int>(dtype)];
}

}  // namespace warpkiln
