// The bare PTX behind this folder, and no part of its interface. The tests' model of the chip
// replaces this file, so it holds no logic.
#pragma once

#include <cstdint>

namespace warpkiln::sm100::ptx {

__device__ __forceinline__ char* DynamicShared() {
  extern __shared__ __align__(1024) char swizzlable_shared[];
  return swizzlable_shared;
}

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Neither is `.aligned`, so warps may meet from different places in the code.
__device__ __forceinline__ void SyncBlock() { asm volatile("barrier.sync 0;" ::: "memory"); }
__device__ __forceinline__ void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

template <int kCtas>
__device__ __forceinline__ void Alloc(uint32_t slot, uint32_t columns) {
  asm volatile("tcgen05.alloc.cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(slot),
               "r"(columns), "n"(kCtas)
               : "memory");
}

template <int kCtas>
__device__ __forceinline__ void Relinquish() {
  asm volatile("tcgen05.relinquish_alloc_permit.cta_group::%0.sync.aligned;" ::"n"(kCtas)
               : "memory");
}

template <int kCtas>
__device__ __forceinline__ void Dealloc(uint32_t address, uint32_t columns) {
  asm volatile("tcgen05.dealloc.cta_group::%2.sync.aligned.b32 %0, %1;" ::"r"(address),
               "r"(columns), "n"(kCtas)
               : "memory");
}

__device__ __forceinline__ void FenceBeforeSync() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}
__device__ __forceinline__ void FenceAfterSync() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// The wait is in the same statement, so that the compiler cannot use the registers before it.
__device__ __forceinline__ void Load(uint32_t address, uint32_t (&r)[16]) {
  asm volatile(
      "tcgen05.ld.sync.aligned.32x32b.x16.b32"
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, [%16];"
      " tcgen05.wait::ld.sync.aligned;"
      : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]), "=r"(r[4]), "=r"(r[5]), "=r"(r[6]),
        "=r"(r[7]), "=r"(r[8]), "=r"(r[9]), "=r"(r[10]), "=r"(r[11]), "=r"(r[12]), "=r"(r[13]),
        "=r"(r[14]), "=r"(r[15])
      : "r"(address)
      : "memory");
}

__device__ __forceinline__ void Store(uint32_t address, const uint32_t (&r)[16]) {
  asm volatile(
      "tcgen05.st.sync.aligned.32x32b.x16.b32 [%16],"
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15};" ::"r"(r[0]),
      "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(r[4]), "r"(r[5]), "r"(r[6]), "r"(r[7]), "r"(r[8]),
      "r"(r[9]), "r"(r[10]), "r"(r[11]), "r"(r[12]), "r"(r[13]), "r"(r[14]), "r"(r[15]),
      "r"(address)
      : "memory");
}

__device__ __forceinline__ void AwaitStores() {
  asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void CopyScales(uint32_t address, uint64_t source) {
  asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;" ::"r"(address), "l"(source)
               : "memory");
}

__device__ __forceinline__ void MmaF8(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction,
                                      uint32_t accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %4, 0;"
      " tcgen05.mma.cta_group::1.kind::f8f6f4 [%0], %1, %2, %3, p; }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(accumulate)
      : "memory");
}

__device__ __forceinline__ void MmaF16(uint32_t d, uint32_t a, uint64_t b, uint32_t instruction,
                                       uint32_t accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %4, 0;"
      " tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, p; }" ::"r"(d),
      "r"(a), "l"(b), "r"(instruction), "r"(accumulate)
      : "memory");
}

template <int kCtas>
__device__ __forceinline__ void MmaF16FromShared(uint32_t d, uint64_t a, uint64_t b,
                                                 uint32_t instruction, uint32_t accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %4, 0;"
      " tcgen05.mma.cta_group::%5.kind::f16 [%0], %1, %2, %3, p; }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(accumulate), "n"(kCtas)
      : "memory");
}

__device__ __forceinline__ void MmaMxF8F4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction,
                                          uint32_t a_scales, uint32_t b_scales,
                                          uint32_t accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %6, 0;"
      " tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale [%0], %1, %2, %3, [%4], [%5], p;"
      " }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(accumulate)
      : "memory");
}

__device__ __forceinline__ void MmaMxF4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction,
                                        uint32_t a_scales, uint32_t b_scales, uint32_t accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %6, 0;"
      " tcgen05.mma.cta_group::1.kind::mxf4.block_scale.block32 [%0], %1, %2, %3, [%4], [%5], p;"
      " }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(accumulate)
      : "memory");
}

__device__ __forceinline__ void MmaNvfp4(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction,
                                         uint32_t a_scales, uint32_t b_scales,
                                         uint32_t accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %6, 0;"
      " tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16"
      " [%0], %1, %2, %3, [%4], [%5], p; }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(accumulate)
      : "memory");
}

__device__ __forceinline__ void Commit(uint32_t barrier) {
  asm volatile(
      "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier)
      : "memory");
}

__device__ __forceinline__ void CommitPair(uint32_t barrier, uint16_t ranks) {
  asm volatile(
      "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64"
      " [%0], %1;" ::"r"(barrier),
      "h"(ranks)
      : "memory");
}

__device__ __forceinline__ uint32_t AddressInBlock(uint32_t address, uint32_t rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ __forceinline__ void LoadPairBox(const void* map, int layer, int row, int col,
                                            uint32_t to, uint32_t barrier, uint64_t hint) {
  asm volatile(
      "cp.async.bulk.tensor.3d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(layer), "r"(barrier), "l"(hint)
      : "memory");
}

__device__ __forceinline__ void MulticastPairBox(const void* map, int layer, int row, int col,
                                                 uint32_t to, uint32_t barrier, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(layer), "r"(barrier), "h"(ranks)
      : "memory");
}

}  // namespace warpkiln::sm100::ptx
