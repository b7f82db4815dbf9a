// Ordering between consecutive kernels of a stream (programmatic dependent launch).
#pragma once

namespace warpkiln {

// Returns once the previous kernel has ended and its writes are visible, then lets the next one
// start its own prologue. In that order, a kernel that has started knows that only the one just
// before it can still be running.
//
// Do not mark pointers __restrict__ or use __ldg: the compiler may move such loads above this.
__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace warpkiln
