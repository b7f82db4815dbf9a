// The narrow formats of the conversion instructions. Their values come from torch, by way of
// ModelSetCodes, and never from the kernels' own arithmetic.
#pragma once

#include <cstdint>

namespace model {

enum class Codes { kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz, kE2M1 };

}  // namespace model

#pragma GCC visibility push(default)
extern "C" {
void ModelSetCodes(model::Codes format, const float* values, int count);
// A NaN comes with other bits than the kernels promise.
float ModelDecode(model::Codes format, uint32_t code);
// Rounds to nearest even. What the hardware makes of a NaN or an overflow depends on the chip and
// its mode, so those get a code that is wrong for both.
uint32_t ModelEncode(model::Codes format, float value);
}
#pragma GCC visibility pop
