// From a call to a variant. Pure functions: none touches a GPU.
#pragma once

#include "kernels/moe/layer.h"
#include "kernels/runtime/variants.h"

namespace warpkiln::moe {

std::span<const Variant> Variants();

// `args` is valid.
Problem Describe(const MoeArgs& args);

}  // namespace warpkiln::moe
