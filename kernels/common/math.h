// Integer helpers for host and device code.
#pragma once

namespace warpkiln {

template <class T, class U>
constexpr T CeilDiv(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class U>
constexpr T RoundUp(T value, U multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace warpkiln
