// NVIDIA's runtime: errors, the current device and launches.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>

#include "kernels/common/tensor.h"
#include "kernels/runtime/device_facts.h"

namespace warpkiln {

// Throws unless `status` is success. `action` completes "CUDA failed to ...".
void CheckCuda(cudaError_t status, const char* action);

// A function of the driver library, which is loaded at run time and never linked.
void* DriverFunction(const char* name);

// Makes a device current for a scope. Launches and tensor maps need one.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device_index);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int restore_ = -1;
};

struct LaunchShape {
  dim3 grid;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;  // Blocks along x.
  // For a short kernel between two that fill shared memory. It leaves the SMs' split between shared
  // memory and L1 as it is, so that the three can overlap.
  bool bridges = false;
};

namespace internal {
// `prepared` has a bit for each device on which the kernel's attributes are set.
void Launch(const void* kernel, std::atomic<uint64_t>& prepared, const LaunchShape& shape,
            const void* params, Stream stream);
}  // namespace internal

// Launches Kernel(params) on the current device. It may start before the previous kernel of the
// stream has ended, so it must call AwaitPreviousKernel() before it touches global memory.
template <auto Kernel, class Params>
void Launch(const LaunchShape& shape, const Params& params, Stream stream) {
  static std::atomic<uint64_t> prepared;
  void (*kernel)(Params) = Kernel;
  internal::Launch(reinterpret_cast<const void*>(kernel), prepared, shape, &params, stream);
}

}  // namespace warpkiln
