// Amounts of tensor memory, and typed addresses in it. It has 128 lanes by 512 columns of 32 bits.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace warpkiln::sm100 {

inline constexpr int kTmemLanes = 128, kTmemColumns = 512;
inline constexpr int kAllocationUnit = 32;  // Columns. An allocation is aligned to it too.

// A number of columns that can be allocated.
class Columns {
 public:
  // A template, since nvcc 13.0 lets some failing calls of a consteval constructor pass.
  template <int kCount>
  static __host__ __device__ constexpr Columns Of() {
    static_assert(IsValid(kCount), "the columns must be a power of two from 32 to 512");
    return Columns(kCount);
  }

  // For a count that is no constant. A wrong one throws std::invalid_argument on the host, and
  // traps in a kernel.
  static __host__ __device__ Columns Checked(int count) {
    if (!IsValid(count)) {
#ifdef __CUDA_ARCH__
      __trap();
#else
      throw std::invalid_argument("columns is " + std::to_string(count) +
                                  ", expected a power of two from 32 to 512");
#endif
    }
    return Columns(count);
  }

  __host__ __device__ constexpr int count() const { return count_; }

 private:
  __host__ __device__ constexpr explicit Columns(int count) : count_(count) {}

  static __host__ __device__ constexpr bool IsValid(int count) {
    return count >= kAllocationUnit && count <= kTmemColumns && (count & (count - 1)) == 0;
  }

  int count_;
};

// A column of tensor memory, whose index is a multiple of kAlignment and whose cells hold values
// of T, packed if they are narrower. It owns nothing.
template <class T, int kAlignment = 1>
class TmemPtr {
  static_assert(4 % sizeof(T) == 0, "a cell of tensor memory holds 32 bits");
  static_assert(kAlignment > 0 && kAllocationUnit % kAlignment == 0,
                "the alignment is a power of two, of at most 32 columns");

 public:
  // The caller vouches for the alignment.
  __host__ __device__ constexpr explicit TmemPtr(uint32_t address) : address_(address) {}

  // Alignment may be forgotten, but never gained.
  template <int kOther>
    requires(kOther % kAlignment == 0)
  __host__ __device__ constexpr TmemPtr(TmemPtr<T, kOther> other) : address_(other.address()) {}

  // `steps` times kColumns further on, with the alignment that this leaves.
  template <int kColumns>
  __host__ __device__ constexpr auto Advance(int steps = 1) const {
    constexpr int kEither = kColumns | kAlignment;
    return TmemPtr<T, (kEither & -kEither)>(address_ + kColumns * steps);
  }

  template <class Other>
  __host__ __device__ constexpr TmemPtr<Other, kAlignment> As() const {
    return TmemPtr<Other, kAlignment>(address_);
  }

  // As tcgen05 instructions take it: the lane in the high half, and the column in the low half.
  __host__ __device__ constexpr uint32_t address() const { return address_; }

 private:
  uint32_t address_;
};

}  // namespace warpkiln::sm100
