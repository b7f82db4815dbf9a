// As much of a HIP runtime as a launch calls before it loads code, which this one refuses.
#include <cstring>

#include "kernels/build_config.h"
#include "kernels/runtime/hip/api.h"

using warpkiln::hip::Properties;

extern "C" {

const char* hipGetErrorString(int) { return "invalid device function"; }
int hipGetDevice(int* index) { return *index = 0; }
int hipSetDevice(int) { return 0; }
int hipThreadExchangeStreamCaptureMode(int*) { return 0; }
int hipModuleLoadData(void**, const void*) { return 1; }
int hipModuleGetFunction() { return 1; }
int hipModuleLaunchKernel() { return 1; }

int hipGetDevicePropertiesR0600(Properties* properties, int) {
  std::strcpy(properties->bytes + Properties::kArchName, std::strrchr(WARPKILN_ARCHS, 'g'));
  properties->bytes[Properties::kComputeUnits] = 1;
  return 0;
}
}
