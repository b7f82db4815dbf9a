// Division by a number that is fixed for a launch, as a multiplication and a shift.
#pragma once

#include <bit>
#include <cstdint>

namespace warpkiln {

// Both the divisor and the dividends are below 2^31.
class Divisor {
 public:
  struct Result {
    uint32_t quotient, remainder;
  };

  constexpr Divisor() : Divisor(1) {}
  constexpr explicit Divisor(uint32_t value)
      : value_(value),
        shift_(std::bit_width(value - 1)),
        multiplier_((uint64_t{1} << 32) * ((uint64_t{1} << shift_) - value) / value + 1) {}

  constexpr uint32_t value() const { return value_; }

  constexpr Result Divide(uint32_t dividend) const {
    const uint32_t high = uint64_t{dividend} * multiplier_ >> 32;
    const uint32_t quotient = (high + dividend) >> shift_;
    return {quotient, dividend - quotient * value_};
  }

 private:
  uint32_t value_, shift_, multiplier_;
};

}  // namespace warpkiln
