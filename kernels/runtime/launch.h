// The current device and launches, on either vendor's GPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <typeinfo>

#include "kernels/common/tensor.h"
#include "kernels/runtime/device_facts.h"

namespace warpkiln {

// Makes a device current for a scope. Launches and tensor maps need one.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  explicit DeviceGuard(int nvidia_index) : DeviceGuard(Device{Device::Kind::kCuda, nvidia_index}) {}
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  Device restore_;  // With a negative index if the vendor's runtime needs no change.
  int outer_amd_index_;
};

struct Grid {
  constexpr Grid(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  template <class Dim3, class = decltype(Dim3::z)>
  constexpr Grid(const Dim3& blocks) : Grid(blocks.x, blocks.y, blocks.z) {}

  unsigned x, y, z;
};

struct LaunchShape {
  Grid grid;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;  // Blocks along x. NVIDIA only.
  // For a short kernel between two that fill shared memory. It leaves the SMs' split between shared
  // memory and L1 as it is, so that the three can overlap.
  bool bridges = false;
};

namespace internal {

inline constexpr int kMaxDevices = 64;

// One source's kernels for one AMD architecture. hip_library embeds a list of these.
struct CodeObject {
  const char* arch;
  const void* image;
};

// The type's name spells the kernel's, whichever compiler made the host code.
template <auto& Kernel>
struct KernelName {};

// What a launch needs of a kernel, and what earlier ones have found out.
struct KernelEntry {
  const void* cuda_stub;           // Null if it has no NVIDIA code.
  const CodeObject* code_objects;  // Null if it has no AMD code.
  const std::type_info* name;
  std::atomic<uint64_t> cuda_prepared = 0;  // A bit for each device whose attributes are set.
  std::atomic<void*> hip_functions[kMaxDevices] = {};
};

#ifdef WARPKILN_CODE_OBJECTS
extern "C" const CodeObject WARPKILN_CODE_OBJECTS[];
#endif

void Launch(KernelEntry& kernel, const LaunchShape& shape, const void* params, Stream stream);

}  // namespace internal

// Launches Kernel(params) on the current device. It may start before the previous kernel of the
// stream has ended, so it must call AwaitPreviousKernel() before it touches global memory.
template <auto Kernel, class Params>
void Launch(const LaunchShape& shape, const Params& params, Stream stream) {
  [[maybe_unused]] void (*kernel)(Params) = Kernel;
  static internal::KernelEntry entry{
#ifdef __CUDACC__
      reinterpret_cast<const void*>(Kernel),
#else
      nullptr,
#endif
#ifdef WARPKILN_CODE_OBJECTS
      internal::WARPKILN_CODE_OBJECTS, &typeid(internal::KernelName<*Kernel>)
#else
      nullptr, nullptr
#endif
  };
  internal::Launch(entry, shape, &params, stream);
}

}  // namespace warpkiln
