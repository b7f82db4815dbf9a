#include "kernels/common/checks.h"

#include <algorithm>

#include "kernels/common/fail.h"
#include "kernels/common/overlap.h"

namespace warpkiln {

void CheckDType(Arg arg, std::initializer_list<DType> allowed) {
  if (!arg.tensor || std::ranges::find(allowed, arg.tensor->dtype) != allowed.end()) return;
  std::string names;
  for (const DType& dtype : allowed) {
    names += Concat(names.empty() ? "" : &dtype + 1 == allowed.end() ? " or " : ", ", dtype);
  }
  Fail<TypeError>(arg.name, " has dtype ", arg.tensor->dtype, ", expected ", names);
}

void CheckRank(Arg arg, int min_rank, int max_rank, const char* layout) {
  if (arg.tensor && (arg.tensor->rank() < min_rank || arg.tensor->rank() > max_rank)) {
    Fail<ValueError>(arg.name, " has shape ", arg.tensor->shape, ", expected ", layout);
  }
}

void CheckShape(Arg arg, const Dims& expected, const char* layout) {
  if (arg.tensor && arg.tensor->shape != expected) {
    Fail<ValueError>(arg.name, " has shape ", arg.tensor->shape, ", expected ", layout, " = ",
                     expected);
  }
}

void CheckExtent(const char* name, const char* dimension, int64_t extent) {
  if (extent > kMaxExtent) {
    Fail<ValueError>(name, " has ", extent, " ", dimension, ", expected at most ", kMaxExtent);
  }
}

void CheckMemory(std::initializer_list<Arg> args) {
  const Arg& first = *args.begin();
  for (const auto& [name, tensor] : args) {
    if (!tensor) continue;
    if (tensor->device != first.tensor->device) {
      Fail<ValueError>(name, " is on ", tensor->device, ", expected ", first.tensor->device,
                       " like ", first.name);
    }
    bool valid = tensor->strides.rank() == tensor->rank();
    for (int i = 0; valid && i < tensor->rank(); ++i) {
      valid = tensor->shape[i] >= 0 && tensor->strides[i] >= 0;
    }
    if (!valid) {
      Fail<ValueError>(name, " has shape ", tensor->shape, " and strides ", tensor->strides,
                       ", expected one stride a dimension and nothing negative");
    }
    if (tensor->numel() == 0) continue;
    if (!tensor->data) Fail<ValueError>(name, " has no storage, expected a tensor with data");
    if (reinterpret_cast<uintptr_t>(tensor->data) & (SizeOf(tensor->dtype) - 1)) {
      Fail<ValueError>(name, " starts at ", tensor->data, ", expected an address aligned for ",
                       tensor->dtype);
    }
  }
}

void CheckWritable(Arg written, std::initializer_list<Arg> others) {
  if (!written.tensor) return;
  if (MayOverlapItself(*written.tensor)) {
    Fail<ValueError>(written.name, " has shape ", written.tensor->shape, " and strides ",
                     written.tensor->strides, ", expected elements that do not overlap");
  }
  for (const Arg& other : others) {
    if (other.tensor && MayOverlap(*written.tensor, *other.tensor)) {
      Fail<ValueError>(written.name, " overlaps ", other.name, ", expected separate memory");
    }
  }
}

void CheckOnGpu(Arg arg) {
  if (arg.tensor && arg.tensor->device.is_cpu()) {
    Fail<ValueError>(arg.name, " is on cpu, expected a GPU");
  }
}

}  // namespace warpkiln
