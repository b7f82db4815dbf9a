// From a call's arguments to a kernel. Pure functions: none touches a GPU.
#pragma once

#include <span>

#include "kernels/mx_gemm/mx_gemm.h"
#include "kernels/mx_gemm/variant.h"

namespace warpkiln::mx_gemm {

std::span<const Variant> Variants();

inline Groups GroupsOf(const MxGemmArgs& args) { return {args.offsets, args.counts}; }

// These two take valid arguments.
inline bool HasWork(const MxGemmArgs& args) { return args.out.numel() > 0 && args.b.shape[0] > 0; }
Problem Describe(const MxGemmArgs& args);

}  // namespace warpkiln::mx_gemm
