// Argument checks. Each message names the argument, what came and what was expected.
#pragma once

#include <initializer_list>
#include <optional>

#include "kernels/common/tensor.h"

namespace warpkiln {

// A named argument. Every check passes for one that is absent.
struct Arg {
  Arg(const char* name, const TensorView& tensor) : name(name), tensor(&tensor) {}
  Arg(const char* name, const std::optional<TensorView>& tensor)
      : name(name), tensor(tensor ? &*tensor : nullptr) {}

  const char* name;
  const TensorView* tensor;
};

void CheckDType(Arg arg, std::initializer_list<DType> allowed);

// `layout` spells the expected dimensions, such as "(N, K)".
void CheckRank(Arg arg, int min_rank, int max_rank, const char* layout);
void CheckShape(Arg arg, const Dims& expected, const char* layout);

// Kernels index along one dimension with 32 bits. Offsets are always 64 bits wide.
inline constexpr int64_t kMaxExtent = (int64_t{1} << 31) - 1024;
void CheckExtent(const char* name, const char* dimension, int64_t extent);

// All tensors are on the first one's device, and their memory can be addressed as described.
void CheckMemory(std::initializer_list<Arg> args);

// No two elements of `written` share memory, and none is an element of one of `others`.
void CheckWritable(Arg written, std::initializer_list<Arg> others);

void CheckOnGpu(Arg arg);

}  // namespace warpkiln
