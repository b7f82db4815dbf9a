// What the tensor-core kernel keeps of a chunk of tokens, and the ring that passes chunks from the
// helper warps to the warps that hold the state.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/device/sm80/mma.cuh"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/selective_scan/state_fragment.cuh"

namespace warpkiln::selective_scan {

inline constexpr int kHelperThreads = 32 * MmaLayout::kHelperWarps;

// A float for each token of a chunk.
struct Scalars {
  float steps[kChunkTokens];       // dt'
  float exponents[kChunkTokens];   // The sum of dt' * A up to this token, in base 2.
  float from_start[kChunkTokens];  // The decay of the state that the chunk starts from.
  float to_end[kChunkTokens];      // dt' times the decay over the later tokens.
};
static_assert(sizeof(Scalars) == MmaLayout::weights);

// A place in the ring of stages.
class Stage {
 public:
  __device__ Stage(int bytes, int stages) : bytes_(bytes), end_(bytes * stages) {}

  __device__ void Advance() { offset_ = offset_ + bytes_ == end_ ? 0 : offset_ + bytes_; }

  __device__ uint32_t address() const {
    return uint32_t(__cvta_generic_to_shared(DynamicShared<char>())) + offset_;
  }
  template <class T>
  __device__ T& At(uint32_t offset) const {
    return *reinterpret_cast<T*>(DynamicShared<char>() + offset_ + offset);
  }
  __device__ Scalars& scalars() const { return At<Scalars>(0); }

 private:
  const uint32_t bytes_, end_;
  uint32_t offset_ = 0;
};

// All warps meet here once for each chunk, from two different loops. bar.sync would promise that
// they all come by the same instruction.
__device__ __forceinline__ void HandOver() {
  asm volatile("barrier.sync 1, %0;" ::"r"(blockDim.x) : "memory");
}

// Where this lane points for ldmatrix to load 16 x 16 values, one token a row, as four blocks of
// 8 x 8. The second block is below the first, or beside it.
__device__ __forceinline__ uint32_t DownFirst(uint32_t row_bytes) {
  return threadIdx.x % 16 * row_bytes + threadIdx.x % 32 / 16 * 16;
}
__device__ __forceinline__ uint32_t AcrossFirst(uint32_t row_bytes) {
  const uint32_t lane = threadIdx.x % 32;
  return (lane % 8 + lane / 16 * 8) * row_bytes + lane / 8 % 2 * 16;
}

__device__ __forceinline__ void Mma(float (&sum)[4], const Fragment& a, uint32_t b0, uint32_t b1) {
  sm80::Mma<DType::kBFloat16>(sum, a, b0, b1);
}

}  // namespace warpkiln::selective_scan
