// Sixteen bytes from any address, by loads of whole words.
#pragma once

#include <cstdint>

namespace warpkiln {

// The loads are apart from their use, so that several such runs can be in flight.
class UnalignedBytes {
 public:
  // The words that hold the bytes must not reach past `end`, the end of the tensor.
  static __device__ bool CanLoad(const char* from, const char* end) { return from + 24 <= end; }

  __device__ __forceinline__ void Load(const char* from) {
    skipped_ = reinterpret_cast<uintptr_t>(from) % 8;
#pragma unroll
    for (int i = 0; i < 3; ++i) words_[i] = reinterpret_cast<const uint64_t*>(from - skipped_)[i];
  }

  // Four of the bytes.
  __device__ __forceinline__ uint32_t operator[](int i) const {
    return (uint64_t{Half(i + 1)} << 32 | Half(i)) >> (8 * skipped_ & 31);
  }

 private:
  __device__ __forceinline__ uint32_t Half(int i) const {
    return skipped_ & 4 ? uint32_t(words_[(i + 1) / 2] >> (i + 1) % 2 * 32)
                        : uint32_t(words_[i / 2] >> i % 2 * 32);
  }

  uint64_t words_[3];
  uint32_t skipped_;
};

}  // namespace warpkiln
