// Tensor memory of sm_100, sm_103 and sm_110: an owner for most kernels, and the four steps that it
// is made of. docs/blackwell.md has an example.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/device/sm100/instructions.cuh"
#include "kernels/device/sm100/pointer.cuh"

namespace warpkiln::sm100 {

// A pair is two blocks of a cluster whose ranks differ in the last bit. All tcgen05 instructions of
// a kernel name the same group.
enum class CtaGroup { kOne = 1, kPair = 2 };

// Where an allocation's address arrives. It lives in shared memory, for a pair at the same place in
// both blocks.
struct TmemSlot {
  uint32_t address;
};

namespace internal {
__device__ __forceinline__ uint32_t ThreadInBlock() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// The first of the 32 lanes that this warp can reach, as it appears in an address.
__device__ __forceinline__ uint32_t WarpLanes() { return (ThreadInBlock() & 96) << 16; }
}  // namespace internal

// Tensor memory passes from one thread to another by the first, any barrier, and then the second.
__device__ __forceinline__ void FenceBeforeSync() { ptx::FenceBeforeSync(); }
__device__ __forceinline__ void FenceAfterSync() { ptx::FenceAfterSync(); }

// One whole warp of each block calls Allocate, RelinquishPermit and Free, always the same warp.

// Blocks until the columns are free. A block may not ask for more than it did the time before.
template <CtaGroup kGroup = CtaGroup::kOne>
__device__ __forceinline__ void Allocate(TmemSlot& slot, Columns columns) {
  __syncwarp();
  ptx::Alloc<int(kGroup)>(ptx::SharedAddress(&slot), columns.count());
}

// Promises that this block allocates no more, so that others on its SM can.
template <CtaGroup kGroup = CtaGroup::kOne>
__device__ __forceinline__ void RelinquishPermit() {
  __syncwarp();
  ptx::Relinquish<int(kGroup)>();
}

// Any thread may call it, once a barrier has followed Allocate.
template <class T, int kAlignment = kAllocationUnit>
__device__ __forceinline__ TmemPtr<T, kAlignment> Retrieve(const TmemSlot& slot) {
  return TmemPtr<T, kAlignment>(slot.address);
}

// Takes what Retrieve and Allocate had. Every access has completed, the peer's too.
template <CtaGroup kGroup = CtaGroup::kOne, class T, int kAlignment>
__device__ __forceinline__ void Free(TmemPtr<T, kAlignment> start, Columns columns) {
  __syncwarp();
  ptx::Dealloc<int(kGroup)>(start.address(), columns.count());
}

// A block's one allocation, for a scope. Every thread of the block constructs it, and for a pair
// every thread of the cluster. Both ends of the scope are barriers among them, so warps must reach
// the end whole, and only after waiting for their products, copies and stores.
template <CtaGroup kGroup = CtaGroup::kOne>
class TensorMemory {
 public:
  [[nodiscard]] __device__ __forceinline__ TensorMemory(TmemSlot& slot, Columns columns)
      : columns_(columns) {
    if constexpr (kGroup == CtaGroup::kPair) ptx::SyncCluster();  // The peer must have started.
    if (InFirstWarp()) {
      Allocate<kGroup>(slot, columns);
      RelinquishPermit<kGroup>();
    }
    Sync();
    address_ = Retrieve<uint32_t>(slot).address();
  }

  __device__ __forceinline__ ~TensorMemory() {
    Sync();
    if (InFirstWarp()) Free<kGroup>(get<uint32_t>(), columns_);
  }

  // A second owner would free twice, and one outside a scope might never free.
  TensorMemory(const TensorMemory&) = delete;
  TensorMemory& operator=(const TensorMemory&) = delete;
  static void* operator new(size_t) = delete;
  static void* operator new[](size_t) = delete;

  template <class T>
  __device__ TmemPtr<T, kAllocationUnit> get() const& {
    return TmemPtr<T, kAllocationUnit>(address_);
  }
  template <class T>
  void get() const&& = delete;  // The pointer would outlive the memory.

 private:
  static __device__ __forceinline__ bool InFirstWarp() { return internal::ThreadInBlock() < 32; }

  static __device__ __forceinline__ void Sync() {
    FenceBeforeSync();
    __syncwarp();
    kGroup == CtaGroup::kPair ? ptx::SyncCluster() : ptx::SyncBlock();
    FenceAfterSync();
  }

  Columns columns_;
  uint32_t address_;
};

// A whole warp calls these three. Thread t of the block moves 16 columns of lane t % 128.

// Returns once the values have arrived.
template <class T, int kAlignment>
__device__ __forceinline__ void Load(TmemPtr<T, kAlignment> from, T (&values)[64 / sizeof(T)]) {
  uint32_t cells[16];
  __syncwarp();
  ptx::Load(from.address() + internal::WarpLanes(), cells);
  memcpy(static_cast<void*>(values), cells, sizeof(cells));
}

// Only starts the store.
template <class T, int kAlignment>
__device__ __forceinline__ void Store(TmemPtr<T, kAlignment> to,
                                      const T (&values)[64 / sizeof(T)]) {
  uint32_t cells[16];
  memcpy(cells, values, sizeof(cells));
  __syncwarp();
  ptx::Store(to.address() + internal::WarpLanes(), cells);
}

__device__ __forceinline__ void AwaitStores() {
  __syncwarp();
  ptx::AwaitStores();
}

}  // namespace warpkiln::sm100
