// Stands in for libamdhip64.so. It takes the real code objects, holds each launch to their
// metadata and to the chip's limits, and runs the kernel of the same name in the model.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "kernels/runtime/hip/api.h"
#include "kernels/runtime/hip/symbols.h"
#include "tests/amd/model/block.h"
#include "tests/amd/model/wave.h"

namespace {

using model::Require;
using warpkiln::hip::Functions;
using warpkiln::hip::Properties;

struct Chip {
  std::string arch;
  unsigned elf_machine, wave_lanes;
  size_t lds_bytes;
};

// By device index. The last is one that no build has code for.
const Chip kChips[] = {{"gfx942", 0x4c, 64, 64 << 10},
                       {"gfx950", 0x4f, 64, 160 << 10},
                       {"gfx1250", 0x49, 32, 320 << 10},
                       {"gfx90a", 0x3f, 64, 64 << 10}};

struct HostKernel {
  void* entry;
  std::span<char> static_lds;
};

struct Module {
  const char* image;
  int device;
};

struct Function {
  std::string name;
  int device;
  size_t parameter_bytes, static_lds_bytes, max_threads, wave_lanes;
};

std::map<std::pair<std::string, std::string>, HostKernel> host_kernels;
thread_local int current_device = 0;
thread_local std::string last_fault;
void* last_stream;

// Returns HIP's status.
template <class Body>
int Guarded(Body body) {
  try {
    body();
    return 0;
  } catch (const std::exception& fault) {
    last_fault = fault.what();
    return 1;
  }
}

const Elf64_Shdr* FindSection(const char* image, std::string_view name) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
  const auto* const sections = reinterpret_cast<const Elf64_Shdr*>(image + header.e_shoff);
  const char* const names = image + sections[header.e_shstrndx].sh_offset;
  for (int i = 0; i < header.e_shnum; ++i) {
    if (names + sections[i].sh_name == name) return sections + i;
  }
  return nullptr;
}

// The unsigned MessagePack number after the first `key`.
size_t NumberAfter(std::string_view metadata, std::string_view key) {
  metadata.remove_prefix(metadata.find(key) + key.size());
  const uint8_t tag = metadata[0];
  if (tag < 0x80) return tag;
  size_t value = 0;
  for (const uint8_t byte : metadata.substr(1, 1 << (tag - 0xcc))) value = value << 8 | byte;
  return value;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Takes the kernels of one source that was compiled for the host. They replace any of their names.
int ModelAddKernels(const char* arch, const char* path) {
  return Guarded([&] {
    void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) throw std::runtime_error(dlerror());
    link_map* map;
    dlinfo(library, RTLD_DI_LINKMAP, &map);
    char* const base = reinterpret_cast<char*>(map->l_addr);
    const std::string file = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
    std::span<char> lds;
    if (const auto* section = FindSection(file.data(), "model_lds")) {
      lds = {base + section->sh_addr, section->sh_size};
    }
    for (const auto& [name, address] : Functions(file.data(), SHT_SYMTAB)) {
      host_kernels[{arch, name}] = {base + address, lds};
    }
  });
}

void* ModelLastStream() { return last_stream; }

const char* hipGetErrorString(int) { return last_fault.c_str(); }

int hipGetDevice(int* index) {
  *index = current_device;
  return 0;
}

int hipSetDevice(int index) {
  return Guarded([&] {
    Require(unsigned(index) < std::size(kChips), "invalid device ordinal");
    current_device = index;
  });
}

int hipGetDevicePropertiesR0600(Properties* properties, int index) {
  return Guarded([&] {
    Require(unsigned(index) < std::size(kChips), "invalid device ordinal");
    const auto write = [&](int offset, auto value) {
      std::memcpy(properties->bytes + offset, &value, sizeof(value));
    };
    *properties = {};
    write(Properties::kSharedBytesPerBlock, kChips[index].lds_bytes);
    write(Properties::kSharedBytesPerUnit, kChips[index].lds_bytes);
    write(Properties::kComputeUnits, 4);  // So that small tensors reach the kernels for large ones.
    write(Properties::kMemoryKilohertz, 1'300'000);
    write(Properties::kMemoryBusBits, 8192);
    write(Properties::kL2Bytes, 4 << 20);
    const std::string target = kChips[index].arch + ":sramecc+:xnack-";
    std::ranges::copy(target, properties->bytes + Properties::kArchName);
  });
}

int hipThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int current = 0;
  std::swap(*mode, current);
  return 0;
}

int hipModuleLoadData(void** module, const void* image) {
  return Guarded([&] {
    const auto& header = *static_cast<const Elf64_Ehdr*>(image);
    Require(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_type == ET_DYN &&
                header.e_machine == EM_AMDGPU &&
                (header.e_flags & 0xff) == kChips[current_device].elf_machine,
            "no kernel image is available for execution on the device");
    static std::deque<Module> modules;
    *module = &modules.emplace_back(static_cast<const char*>(image), current_device);
  });
}

int hipModuleGetFunction(void** function, void* module, const char* name) {
  return Guarded([&] {
    const auto [image, device] = *static_cast<Module*>(module);
    const Elf64_Shdr& note = *FindSection(image, ".note");
    std::string_view metadata(image + note.sh_offset, note.sh_size);
    const size_t symbol = metadata.find(std::string(name) + ".kd");
    Require(symbol != metadata.npos, "named symbol not found");
    metadata.remove_prefix(metadata.rfind(".args", symbol));  // A kernel's first key.
    static std::deque<Function> functions;
    *function = &functions.emplace_back(name, device, NumberAfter(metadata, ".size"),
                                        NumberAfter(metadata, ".group_segment_fixed_size"),
                                        NumberAfter(metadata, ".max_flat_workgroup_size"),
                                        NumberAfter(metadata, ".wavefront_size"));
  });
}

int hipModuleLaunchKernel(void* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds_bytes,
                          void* stream, void** arguments, void** extra) {
  return Guarded([&] {
    const Function& function = *static_cast<Function*>(handle);
    const Chip& chip = kChips[current_device];
    Require(function.device == current_device, "the function belongs to another device");
    Require(function.wave_lanes == chip.wave_lanes, "the code is for another wave size");
    Require(grid_x && grid_y && grid_z && block_x, "the launch is empty");
    Require(block_x <= function.max_threads, "the block is too large");
    Require(function.static_lds_bytes + lds_bytes <= chip.lds_bytes, "the chip has less LDS");
    Require(block_y * block_z == 1 && !extra, "the model lacks this kind of launch");
    const auto found = host_kernels.find({chip.arch, function.name});
    Require(found != host_kernels.end(), "the model lacks this kernel");
    last_stream = stream;
    model_gfx = std::stoi(chip.arch.substr(std::strlen("gfx")));
    model::Run({found->second.entry,
                {static_cast<const char*>(arguments[0]), function.parameter_bytes},
                found->second.static_lds,
                lds_bytes,
                {grid_x, grid_y, grid_z},
                block_x,
                chip.wave_lanes});
  });
}
}
#pragma GCC visibility pop
