// How Microscaling tensors are stored, and the checks that follow from it.
#pragma once

#include <optional>

#include "kernels/common/checks.h"
#include "kernels/quantize/quantize.h"

namespace warpkiln {

inline constexpr int kMxBlockSize = 32;
inline constexpr int kNvfp4BlockSize = 16;

constexpr int BlockSizeOf(MxFormat format) {
  return format == MxFormat::kNvfp4 ? kNvfp4BlockSize : kMxBlockSize;
}

constexpr int ValuesPerByte(MxFormat format) {
  return format == MxFormat::kE2M1 || format == MxFormat::kNvfp4 ? 2 : 1;
}

constexpr DType DTypeOf(MxFormat format) {
  return ValuesPerByte(format) == 2  ? DType::kE2M1x2
         : format == MxFormat::kE4M3 ? DType::kE4M3
                                     : DType::kE5M2;
}

constexpr const char* NameOf(MxFormat format) {
  if (format == MxFormat::kNvfp4) return "nvfp4";
  return format == MxFormat::kE2M1 ? "e2m1" : format == MxFormat::kE4M3 ? "e4m3" : "e5m2";
}

// The format of `data`: `given`, which its dtype must suit, or else the one that its dtype implies.
// `format_name` is the argument that `given` came from.
MxFormat ResolveFormat(Arg data, std::optional<MxFormat> given, const char* format_name);

// `data` holds whole blocks, and `scale` has one for each. Returns the shape of the values.
Dims CheckMxBlocks(Arg data, Arg scale, MxFormat format);

// Whether a kernel can load `count` neighbouring scales at once.
bool HasScaleRuns(const TensorView& scale, int count);

// NVFP4's global scale for weights of (N, K) or (E, N, K): one value, one for each row, or one for
// each expert. Returns it with a value for each row. Other formats have none.
std::optional<TensorView> CheckGlobalScale(Arg weights, Arg global_scale,
                                           std::optional<MxFormat> format);

}  // namespace warpkiln
