// From a call's arguments to a kernel. Pure functions: none touches a GPU.
#pragma once

#include <span>

#include "kernels/fp8_gemm/fp8_gemm.h"
#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

std::span<const Variant> Variants();

// `args` is valid.
Problem Describe(const Fp8GemmArgs& args, const Groups& groups);

}  // namespace warpkiln::fp8_gemm
