#include "kernels/runtime/hip/api.h"

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <string_view>

#include "kernels/common/fail.h"

namespace warpkiln::hip {
namespace {

constexpr std::string_view kLibrary = "libamdhip64.so";

// The path of the runtime that this process has loaded, or nothing.
std::string LoadedRuntime() {
  std::string found;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* result) {
        const std::string_view path = info->dlpi_name;
        if (!path.substr(path.rfind('/') + 1).starts_with(kLibrary)) return 0;
        *static_cast<std::string*>(result) = path;
        return 1;
      },
      &found);
  return found;
}

// Streams and memory belong to the copy that made them, such as the one in torch's own folder.
void* OpenRuntime() {
  const std::string name(kLibrary);
  for (const std::string& path : {LoadedRuntime(), name, name + ".7", name + ".6"}) {
    if (path.empty()) continue;
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  Fail<UnsupportedError>("an AMD GPU needs ROCm's HIP runtime, ", kLibrary,
                         ", which is neither loaded nor on the library path: ", dlerror());
}

template <class Function>
void Bind(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) {
    Fail<UnsupportedError>("warpkiln needs ", kOldestRocm, " or later: the HIP runtime lacks ",
                           name);
  }
}

Api Load() {
  void* const library = OpenRuntime();
  Api api;
#define WARPKILN_BIND(name) Bind(library, #name, api.name)
  WARPKILN_BIND(hipGetErrorString);
  WARPKILN_BIND(hipGetDevice);
  WARPKILN_BIND(hipSetDevice);
  WARPKILN_BIND(hipGetDevicePropertiesR0600);
  WARPKILN_BIND(hipThreadExchangeStreamCaptureMode);
  WARPKILN_BIND(hipModuleLoadData);
  WARPKILN_BIND(hipModuleGetFunction);
  WARPKILN_BIND(hipModuleLaunchKernel);
#undef WARPKILN_BIND
  return api;
}

}  // namespace

const Api& GetApi() {
  static const Api api = Load();
  return api;
}

void Check(Status status, const char* action) {
  if (status == 0) return;
  FailInternally(Concat("HIP failed to ", action, ": ", GetApi().hipGetErrorString(status)));
}

}  // namespace warpkiln::hip
