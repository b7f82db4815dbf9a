// What a product applies to y = a @ b^T + bias, before it adds acc.
#pragma once

#include <cstdint>

namespace warpkiln {

enum class Activation : uint8_t {
  kNone,
  kSilu,      // silu(gate) * up. The gate rows of b come first, and the result has N / 2 columns.
  kGeluTanh,  // Likewise with GELU's tanh form.
  kGptOss,    // gpt-oss's clamped gate, whose gate and up rows alternate. N / 2 columns.
  kRelu2,     // max(y, 0)^2.
};

}  // namespace warpkiln
