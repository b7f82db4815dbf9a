// Products into tensor memory: sums (+)= a * b^T, with a lane for each of a's 128 rows and a column
// for each row of b. One thread issues them, and they run in the background.
#pragma once

#include <cuda_bf16.h>

#include "kernels/device/sm100/descriptors.h"
#include "kernels/device/sm100/tensor_memory.cuh"

namespace warpkiln::sm100 {

using TmemSums = TmemPtr<float, 16>;
using TmemScales = TmemPtr<uint8_t, 4>;  // Four columns for each 128 rows.

__device__ __forceinline__ SharedMatrix SwizzledAt(const void* shared) {
  return SharedMatrix::Swizzled(ptx::SharedAddress(shared));
}
__device__ __forceinline__ SharedMatrix TransposedAt(const void* shared) {
  return SharedMatrix::Transposed(ptx::SharedAddress(shared));
}

// 32 values of K.
__device__ __forceinline__ void MultiplyE4M3(TmemSums sums, SharedMatrix a, SharedMatrix b, int n,
                                             bool accumulate) {
  ptx::MmaF8(sums.address(), a.bits(), b.bits(), instruction::E4M3(n), accumulate);
}

// 16 values of K, which for `a` are 8 columns.
__device__ __forceinline__ void MultiplyBFloat16(TmemSums sums, TmemPtr<__nv_bfloat16, 8> a,
                                                 SharedMatrix b, int n, bool accumulate) {
  ptx::MmaF16(sums.address(), a.address(), b.bits(), instruction::BFloat16(n), accumulate);
}

// 16 values of K. A pair's even block issues it for both. Each block then has its own rows of `a`
// and their sums, and half of the rows of b, all at the same addresses.
template <CtaGroup kGroup>
__device__ __forceinline__ void MultiplyHalves(TmemSums sums, SharedMatrix a, SharedMatrix b,
                                               uint32_t instruction, bool accumulate) {
  ptx::MmaF16FromShared<int(kGroup)>(sums.address(), a.bits(), b.bits(), instruction, accumulate);
}

// What the 32 bytes hold that a scaled product takes of a row. The number is that of their scales.
enum class ScaledKind {
  kBytes = 1,  // 32 values of any NarrowFormat, with an e8m0 scale.
  kMxF4 = 2,   // 64 e2m1 values, with e8m0 scales.
  kNvfp4 = 4,  // 64 e2m1 values, with e4m3 scales that have no sign.
};

template <ScaledKind kKind>
__device__ __forceinline__ void MultiplyScaled(TmemSums sums, SharedMatrix a, SharedMatrix b,
                                               uint32_t instruction, TmemScales a_scales,
                                               TmemScales b_scales, bool accumulate) {
  constexpr auto kMma = kKind == ScaledKind::kBytes  ? ptx::MmaMxF8F4
                        : kKind == ScaledKind::kMxF4 ? ptx::MmaMxF4
                                                     : ptx::MmaNvfp4;
  kMma(sums.address(), a.bits(), b.bits(), instruction, a_scales.address(), b_scales.address(),
       accumulate);
}

// Copies the scales of 128 rows. This thread's later products wait for it by themselves.
__device__ __forceinline__ void CopyScales(TmemScales to, const void* shared) {
  ptx::CopyScales(to.address(), SharedMatrix::Scales(ptx::SharedAddress(shared)).bits());
}

// One arrival on a barrier in shared memory, once this thread's products and copies have completed.
template <class Barrier>
__device__ __forceinline__ void ArriveWhenDone(Barrier& barrier) {
  ptx::Commit(ptx::SharedAddress(&barrier));
}

// The same for a pair's products, in each block of the cluster that `ranks` has a bit for.
template <class Barrier>
__device__ __forceinline__ void ArriveWhenPairIsDone(Barrier& barrier, uint16_t ranks) {
  ptx::CommitPair(ptx::SharedAddress(&barrier), ranks);
}

}  // namespace warpkiln::sm100
