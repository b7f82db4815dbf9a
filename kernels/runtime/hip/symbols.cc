#include "kernels/runtime/hip/symbols.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <span>

namespace warpkiln::hip {

std::vector<FunctionSymbol> Functions(const void* image, Elf64_Word table) {
  const char* const bytes = static_cast<const char*>(image);
  const auto& header = *static_cast<const Elf64_Ehdr*>(image);
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(bytes + header.e_shoff),
                           header.e_shnum);
  std::vector<FunctionSymbol> functions;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != table) continue;
    const char* const names = bytes + sections[section.sh_link].sh_offset;
    const std::span symbols(reinterpret_cast<const Elf64_Sym*>(bytes + section.sh_offset),
                            section.sh_size / sizeof(Elf64_Sym));
    for (const Elf64_Sym& symbol : symbols) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      functions.push_back({names + symbol.st_name, symbol.st_value});
    }
  }
  return functions;
}

std::string Demangle(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

std::string KernelOf(const std::type_info& name) {
  const std::string type = Demangle(name.name());
  const size_t first = type.find('<') + 1;
  return type.substr(first, type.rfind('>') - first);
}

}  // namespace warpkiln::hip
