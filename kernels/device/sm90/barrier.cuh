// Shared-memory barriers, rings of pipeline stages, and clusters.
#pragma once

#include <cstdint>

#include "cute/arch/cluster_sm90.hpp"
#include "cutlass/arch/barrier.h"

namespace warpkiln::sm90 {

// Counts arrivals and the bytes of asynchronous copies.
using Barrier = cutlass::arch::ClusterTransactionBarrier;

// A stage's two hand-overs. A producer waits on `empty` with the opposite phase, which passes at
// once on the first lap.
struct StageBarriers {
  Barrier full;
  Barrier empty;
};

struct RingPosition {
  int stage = 0;
  uint32_t phase = 0;

  __device__ void Advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

// Tells the compiler that a value is the same in all lanes, which it often cannot see.
__device__ __forceinline__ int Uniform(int value) { return __shfl_sync(~0u, value, 0); }
__device__ __forceinline__ int WarpIndex() { return Uniform(threadIdx.x / 32); }
__device__ __forceinline__ int LaneIndex() { return threadIdx.x % 32; }

// Along x. In a launch without clusters, each block is one.
__device__ __forceinline__ uint32_t ClusterIndex() { return cute::cluster_id_in_grid().x; }

// All threads, after PublishBarriers(false), for a kernel that only then knows of its cluster.
__device__ __forceinline__ void PublishBarriersToCluster() {
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();
}

// All threads call it after the barriers' init(), and before any use from this or a peer block.
__device__ __forceinline__ void PublishBarriers(bool clustered) {
  cutlass::arch::fence_barrier_init();
  __syncthreads();
  if (clustered) PublishBarriersToCluster();
}

// Orders this thread's shared-memory stores before reads by wgmma or TMA.
__device__ __forceinline__ void FenceForAsyncReads() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts copying 4 bytes from global to shared memory.
__device__ __forceinline__ void CopyWordAsync(void* shared, const void* global) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(cute::cast_smem_ptr_to_uint(shared)),
      "l"(global)
      : "memory");
}

// One arrival, once this thread's CopyWordAsync calls have landed. If it has also made plain stores
// for the same barrier, it must wait for the copies itself.
__device__ __forceinline__ void ArriveAfterCopies(Barrier& barrier, bool also_stored) {
  if (also_stored) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    barrier.arrive();
  } else {
    cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(&barrier));
  }
}

// Writes 16 bytes to `slot` in block `rank` of the cluster, and counts them on its `barrier`.
__device__ __forceinline__ void SendToBlock(int rank, float4* slot, float4 value,
                                            Barrier& barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          cute::set_block_rank(cute::cast_smem_ptr_to_uint(slot), rank)),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w),
      "r"(cute::set_block_rank(cute::cast_smem_ptr_to_uint(&barrier), rank))
      : "memory");
}

}  // namespace warpkiln::sm90
