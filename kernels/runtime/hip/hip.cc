// Loads the embedded code objects into the user's HIP runtime, and launches their kernels.
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "kernels/build_config.h"
#include "kernels/common/fail.h"
#include "kernels/runtime/hip/api.h"
#include "kernels/runtime/hip/symbols.h"
#include "kernels/runtime/vendor.h"

namespace warpkiln::hip {
namespace {

using internal::CodeObject;
using internal::KernelEntry;

template <class T>
T Read(const Properties& properties, int offset) {
  T value;
  std::memcpy(&value, properties.bytes + offset, sizeof(value));
  return value;
}

DeviceFacts QueryFacts(int index) {
  Properties properties{};
  Check(GetApi().hipGetDevicePropertiesR0600(&properties, index), "query the device");
  const char* const target = properties.bytes + Properties::kArchName;
  const std::string arch(target, std::strcspn(target, ":"));
  // AMD's machine code runs on one architecture alone.
  if (!std::strstr("," WARPKILN_ARCHS ",", Concat(',', arch, ',').c_str())) FailForArch(arch);

  const int64_t khz = Read<int>(properties, Properties::kMemoryKilohertz);
  const int bus_bytes = Read<int>(properties, Properties::kMemoryBusBits) / 8;
  return {
      .sm_count = Read<int>(properties, Properties::kComputeUnits),
      .shared_bytes_per_block = int(Read<size_t>(properties, Properties::kSharedBytesPerBlock)),
      .shared_bytes_per_sm = int(Read<size_t>(properties, Properties::kSharedBytesPerUnit)),
      .l2_bytes = Read<int>(properties, Properties::kL2Bytes),
      // Cost models divide by it, and a virtual GPU may report no clock.
      .dram_gb_per_s = std::max(int(2 * khz * bus_bytes / 1'000'000), 1),
      .gfx = std::stoi(arch.substr(std::strlen("gfx"))),
  };
}

int Enter(int index) {
  int current;
  Check(GetApi().hipGetDevice(&current), "find the current device");
  if (current == index) return -1;
  Check(GetApi().hipSetDevice(index), "select the device");
  return current;
}

void Leave(int restore) noexcept { GetApi().hipSetDevice(restore); }

// Modules stay loaded until the process ends.
void* ModuleOf(const CodeObject& code, int index) {
  static std::map<std::pair<const CodeObject*, int>, void*> modules;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  void*& module = modules[{&code, index}];
  if (module) return module;

  // Loading allocates, which is otherwise forbidden while a graph is being captured.
  const Api& api = GetApi();
  int mode = kCaptureModeRelaxed;
  Check(api.hipThreadExchangeStreamCaptureMode(&mode), "set the capture mode");
  void* loaded = nullptr;
  const Status status = api.hipModuleLoadData(&loaded, code.image);
  Check(api.hipThreadExchangeStreamCaptureMode(&mode), "set the capture mode");
  if (status != 0) {
    Fail<UnsupportedError>(
        "the HIP runtime cannot load warpkiln's code for ", code.arch, ", which needs ",
        kOldestRocm, " or later, and one that knows that GPU: ", api.hipGetErrorString(status));
  }
  return module = loaded;
}

void* FindFunction(const KernelEntry& kernel, int index) {
  const std::string arch = FactsOf({Device::Kind::kRocm, index}).ArchName();
  if (!kernel.code_objects) FailForArch(arch);
  const std::string name = KernelOf(*kernel.name);
  std::vector<std::pair<const CodeObject*, const char*>> found;
  bool built = false;
  for (const CodeObject* code = kernel.code_objects; code->arch; ++code) {
    if (code->arch != arch) continue;
    built = true;
    for (const FunctionSymbol& symbol : Functions(code->image, SHT_DYNSYM)) {
      if (Demangle(symbol.name) == name) found.emplace_back(code, symbol.name);
    }
  }
  if (!built) FailForArch(arch);
  if (found.size() != 1) {
    FailInternally(Concat("a library has ", found.size(), " kernels named ", name, ", expected 1"));
  }
  const auto [code, symbol] = found[0];
  void* function;
  Check(GetApi().hipModuleGetFunction(&function, ModuleOf(*code, index), symbol), "find a kernel");
  return function;
}

void Launch(KernelEntry& kernel, const LaunchShape& shape, const void* params, Stream stream) {
  const int index = internal::CurrentAmdIndex();
  const Grid& grid = shape.grid;
  if (uint64_t{grid.x} * shape.threads > UINT32_MAX) {
    Fail<UnsupportedError>("this call needs ", grid.x, " blocks of ", shape.threads,
                           " threads, and an AMD GPU runs fewer than 2^32 threads at a time");
  }
  if (index >= internal::kMaxDevices || !kernel.hip_functions[index]) {
    void* const function = FindFunction(kernel, index);  // It refuses such an index.
    kernel.hip_functions[index] = function;
  }
  void* arguments[] = {const_cast<void*>(params)};
  Check(GetApi().hipModuleLaunchKernel(kernel.hip_functions[index], grid.x, grid.y, grid.z,
                                       shape.threads, 1, 1, shape.shared_bytes, stream, arguments,
                                       nullptr),
        "launch a kernel");
}

}  // namespace
}  // namespace warpkiln::hip

const warpkiln::internal::Vendor warpkiln::internal::kAmd{hip::QueryFacts, hip::Enter, hip::Leave,
                                                          hip::Launch};
