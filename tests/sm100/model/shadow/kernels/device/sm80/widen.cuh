// Takes the place of the header of this name, as far as the sm_120 kernels need it.
#pragma once

#include "kernels/device/convert.cuh"
#include "tests/sm100/model/builtins.h"

namespace warpkiln::sm80 {

inline uint32_t Permute(uint32_t low, uint32_t high, uint32_t selector) {
  model::Require((selector & 0x8888) == 0, "spreading a byte's sign is not modelled");
  return __byte_perm(low, high, selector);
}

}  // namespace warpkiln::sm80
