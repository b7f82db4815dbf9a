// Finds kernels by name in an ELF image.
#pragma once

#include <elf.h>

#include <string>
#include <typeinfo>
#include <vector>

namespace warpkiln::hip {

struct FunctionSymbol {
  const char* name;  // Mangled, and inside the image.
  Elf64_Addr address;
};

// `table` is SHT_DYNSYM or SHT_SYMTAB.
std::vector<FunctionSymbol> Functions(const void* image, Elf64_Word table);

// Compilers mangle one name differently, as for an unnamed namespace, so these are compared.
std::string Demangle(const char* name);

// The demangled name of Kernel, from typeid(KernelName<Kernel>).
std::string KernelOf(const std::type_info& name);

}  // namespace warpkiln::hip
