// From a call's arguments to a kernel. Pure functions: none touches a GPU.
#pragma once

#include <span>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/variant.h"

namespace warpkiln::gemm {

// The row of Iluvatar's library. Its GPUs have no device facts, so it is chosen before planning.
inline constexpr char kCuinfer[] = "cuinfer";

std::span<const Variant> Variants();

// `args` is valid, and its output is not empty.
Problem Describe(const GemmArgs& args);

// b as (..., K, N) if `kn`, and otherwise as (..., N, K).
TensorView OrientedB(const GemmArgs& args, bool kn);

// One of the tensors of `args` as a kernel sees it. Empty if no one stride separates its rows.
std::optional<MatrixStack> StackOf(const TensorView& tensor, const GemmArgs& args);

}  // namespace warpkiln::gemm
