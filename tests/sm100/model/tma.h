// Loads by the tensor memory accelerator, through maps that the model's own driver encodes.
#pragma once

#include <cuda.h>

#include "tests/sm100/model/machine.h"

namespace model {

void LoadBox(const CUtensorMap& map, int rank, int layer, int row, int col, void* shared,
             Barrier& barrier);

}  // namespace model
