// The matrix instructions. Where a lane's values belong comes from Triton, by way of the two
// functions below, and never from the kernels' own layouts.
#pragma once

#include <span>

namespace model {

// `lanes` are the wave's Multiply arguments.
void MultiplyAll(std::span<void* const> lanes);

}  // namespace model

#pragma GCC visibility push(default)
extern "C" {
// `places` has the (row, column) of each value of each lane. `part` is "a", "b", "a4" or "b4" for
// e2m1, "a_scales", "b_scales" or "sum". An operand's column counts along K.
void ModelSetLayout(const char* instruction, const char* part, const int* places, int count);
// The value of each code of the format that `instruction` knows by `number`, or of FNUZ for -1.
// An unscaled FP8 instruction knows its A as 0 and its B as 1.
void ModelSetFormat(const char* instruction, int number, const float* values, int count);
}
#pragma GCC visibility pop
