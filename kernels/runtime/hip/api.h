// The few functions of AMD's HIP runtime that a launch needs. It is loaded on first use, so the
// build needs no ROCm. The declarations hold from ROCm 6.0 on.
#pragma once

#include <cstddef>

namespace warpkiln::hip {

// The first that loads code objects of version 6, which our clang writes.
inline constexpr char kOldestRocm[] = "ROCm 6.3";

using Status = int;  // 0 is success.

// The members of hipDeviceProp_tR0600 that a planner needs, by their offsets.
struct alignas(8) Properties {
  static constexpr int kSharedBytesPerBlock = 296;  // A size_t, as the next is.
  static constexpr int kSharedBytesPerUnit = 1416;
  static constexpr int kComputeUnits = 388;  // An int, as the next three are.
  static constexpr int kMemoryKilohertz = 608;
  static constexpr int kMemoryBusBits = 612;
  static constexpr int kL2Bytes = 616;
  static constexpr int kArchName = 1160;  // Such as "gfx942:sramecc+:xnack-".

  char bytes[1472];
};

inline constexpr int kCaptureModeRelaxed = 2;

struct Api {
  const char* (*hipGetErrorString)(Status);
  Status (*hipGetDevice)(int* index);
  Status (*hipSetDevice)(int index);
  Status (*hipGetDevicePropertiesR0600)(Properties*, int index);
  Status (*hipThreadExchangeStreamCaptureMode)(int* mode);
  Status (*hipModuleLoadData)(void** module, const void* image);
  Status (*hipModuleGetFunction)(void** function, void* module, const char* name);
  Status (*hipModuleLaunchKernel)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                  unsigned block_x, unsigned block_y, unsigned block_z,
                                  unsigned shared_bytes, void* stream, void** arguments,
                                  void** extra);
};

// Throws UnsupportedError if there is no runtime, or too old a one.
const Api& GetApi();

// Throws unless `status` is success. `action` completes "HIP failed to ...".
void Check(Status status, const char* action);

}  // namespace warpkiln::hip
