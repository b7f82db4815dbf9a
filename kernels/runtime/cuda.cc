#include "kernels/runtime/cuda.h"

#include <cuda.h>

#include <utility>

#include "kernels/common/environment.h"
#include "kernels/common/fail.h"
#include "kernels/runtime/vendor.h"

namespace warpkiln {
namespace {

constexpr bool kIsCuda12 = CUDART_VERSION < 13000;

std::string VersionText(int version) { return Concat(version / 1000, ".", version % 1000 / 10); }

// The CUDA version that the driver was released with, or 0 if there is no driver.
int DriverVersion() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

std::string DescribeDriver() {
  const int version = DriverVersion();
  return version ? "the installed driver is for CUDA " + VersionText(version)
                 : "no driver was found";
}

int CurrentDevice() {
  int device;
  CheckCuda(cudaGetDevice(&device), "find the current device");
  return device;
}

DeviceFacts QueryFacts(int device) {
  const auto query = [device](cudaDeviceAttr attribute) {
    int value;
    CheckCuda(cudaDeviceGetAttribute(&value, attribute, device), "query the device");
    return value;
  };
  const int64_t khz = query(cudaDevAttrMemoryClockRate);
  return {
      .arch =
          query(cudaDevAttrComputeCapabilityMajor) * 10 + query(cudaDevAttrComputeCapabilityMinor),
      .sm_count = query(cudaDevAttrMultiProcessorCount),
      .shared_bytes_per_block = query(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .shared_bytes_per_sm = query(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .l2_bytes = query(cudaDevAttrL2CacheSize),
      .dram_gb_per_s = int(2 * khz * (query(cudaDevAttrGlobalMemoryBusWidth) / 8) / 1'000'000),
  };
}

// Lets the kernel have all shared memory, and returns whether it may start early. PTX for a chip
// before sm_90 has no wait in it, even when a later chip compiles it.
bool Prepare(const void* kernel, const DeviceFacts& device, bool uses_shared) {
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  if (uses_shared) {
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   device.shared_bytes_per_block - attributes.sharedSizeBytes),
              "raise a kernel's shared memory limit");
  }
  return attributes.ptxVersion >= 90;
}

int Enter(int device_index) {
  static const auto get_context =
      reinterpret_cast<CUresult (*)(CUcontext*)>(DriverFunction("cuCtxGetCurrent"));
  // A new thread has no context. Going back to "device 0" would create one there, at a cost in
  // that GPU's memory, so such a thread stays on our device.
  CUcontext context = nullptr;
  get_context(&context);
  const int current = context ? CurrentDevice() : -1;
  if (current == device_index && context) return -1;
  CheckCuda(cudaSetDevice(device_index), "select the device");
  return current;
}

void Leave(int restore) noexcept { cudaSetDevice(restore); }

void LaunchKernel(internal::KernelEntry& entry, const LaunchShape& shape, const void* params,
                  Stream stream) {
  const void* const kernel = entry.cuda_stub;
  std::atomic<uint64_t>& prepared = entry.cuda_prepared;
  const int index = CurrentDevice();
  const DeviceFacts& device = FactsOf(index);
  if (!kernel) FailForArch(device.ArchName());
  bool waits = device.arch >= 90;
  if (!(prepared >> index & 1)) {
    // The bit has no room for an exception, so old PTX on a new chip is asked each time.
    const bool expected = std::exchange(waits, Prepare(kernel, device, shape.shared_bytes > 0));
    if (waits == expected) prepared |= uint64_t{1} << index;
  }

  cudaLaunchAttribute attributes[3];
  unsigned count = 0;
  if (waits && PdlEnabled()) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {unsigned(shape.cluster), 1, 1};
  }
  // Drivers before CUDA 12.5's do not know this attribute. It is only a hint, so they go without.
  static const bool has_carveout = DriverVersion() >= 12050;
  if (shape.bridges && has_carveout) {
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  }
  const cudaLaunchConfig_t config{dim3(shape.grid.x, shape.grid.y, shape.grid.z),
                                  dim3(shape.threads),
                                  size_t(shape.shared_bytes),
                                  static_cast<cudaStream_t>(stream),
                                  attributes,
                                  count};
  void* arguments[] = {const_cast<void*>(params)};
  CheckCuda(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace

const internal::Vendor internal::kNvidia{QueryFacts, Enter, Leave, LaunchKernel};

void CheckCuda(cudaError_t status, const char* action) {
  switch (status) {
    case cudaSuccess:
      return;
    case cudaErrorNoKernelImageForDevice:
      FailForArch(FactsOf(CurrentDevice()).ArchName());
    case cudaErrorInsufficientDriver:
      Fail<UnsupportedError>(
          "this build of warpkiln needs NVIDIA driver ", kIsCuda12 ? 525 : 580, " or later (CUDA ",
          CUDART_VERSION / 1000, "), but ", DescribeDriver(),
          kIsCuda12 ? "" : ". With driver 525 or later, build it with --config=cuda12");
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion:
      Fail<UnsupportedError>("to ", action, " on this GPU, warpkiln needs a driver for CUDA ",
                             VersionText(CUDART_VERSION), " or later, but ", DescribeDriver());
    default:
      FailInternally(Concat("CUDA failed to ", action, ": ", cudaGetErrorString(status)));
  }
}

void* DriverFunction(const char* name) {
  constexpr int kAbiVersion = 12000;
  void* function = nullptr;
  CheckCuda(cudaGetDriverEntryPointByVersion(name, &function, kAbiVersion, cudaEnableDefault),
            "load the driver");
  if (!function) Fail<UnsupportedError>("the NVIDIA driver is too old: it lacks ", name);
  return function;
}

}  // namespace warpkiln
