// What a launch gives a kernel: its place in the stream (programmatic dependent launch), and its
// shared memory.
#pragma once

namespace warpkiln {

// Returns once the previous kernel has ended and its writes are visible.
//
// Do not mark pointers __restrict__ or use __ldg: the compiler may move such loads above this.
__device__ __forceinline__ void AwaitPreviousKernelOnly() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel starts its prologue once a thread of each block has called this, or ended.
__device__ __forceinline__ void AdmitNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Both. In this order, a kernel that has started knows that only the one just before it can still
// be running.
__device__ __forceinline__ void AwaitPreviousKernel() {
  AwaitPreviousKernelOnly();
  AdmitNextKernel();
}

// The LaunchShape's shared_bytes, aligned to 16.
template <class T>
__device__ __forceinline__ T* DynamicShared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
#else
  return static_cast<T*>(amd::DynamicLds());
#endif
}

}  // namespace warpkiln
