// As much of an NVIDIA driver for CUDA 11.8 as the runtime calls before it refuses one.
#include <string_view>

extern "C" {

int cuInit(unsigned) { return 0; }

int cuDriverGetVersion(int* version) {
  *version = 11080;
  return 0;
}

int cuGetProcAddress_v2(const char* symbol, void** function, int, unsigned long, int*) {
  const std::string_view name = symbol;
  *function = name == "cuInit"               ? reinterpret_cast<void*>(&cuInit)
              : name == "cuDriverGetVersion" ? reinterpret_cast<void*>(&cuDriverGetVersion)
              : name == "cuGetProcAddress"   ? reinterpret_cast<void*>(&cuGetProcAddress_v2)
                                             : nullptr;
  return 0;
}
}
