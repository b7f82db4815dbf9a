// What products and copies do when their time comes. Descriptors are read through CUTLASS's types.
#pragma once

#include "tests/sm100/model/machine.h"
#include "tests/sm100/model/tcgen05.h"

namespace model::tcgen05 {

void Execute(Block& block, const Mma& mma);
void ExecuteCopy(Block& block, uint32_t address, uint64_t source);

}  // namespace model::tcgen05
