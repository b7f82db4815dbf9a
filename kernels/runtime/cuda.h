// What only NVIDIA's runtime has.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/runtime/launch.h"

namespace warpkiln {

// Throws unless `status` is success. `action` completes "CUDA failed to ...".
void CheckCuda(cudaError_t status, const char* action);

// A function of the driver library, which is loaded at run time and never linked.
void* DriverFunction(const char* name);

}  // namespace warpkiln
