// From a call to a variant. Pure functions: none touches a GPU.
#pragma once

#include "kernels/moe/layer.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::moe {

std::span<const Variant> Variants();

// Throws unless the arguments are valid. The result has FP8 scales for blocks, and global scales
// for rows, whatever the shapes that they came in.
MoeArgs Checked(const MoeArgs& args);

// `args` is such a result.
Problem Describe(const MoeArgs& args);

}  // namespace warpkiln::moe
