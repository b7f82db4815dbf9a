// Runs the blocks of a launch, one after another.
#pragma once

#include <span>

#include "tests/amd/model/machine.h"

namespace model {

struct Launch {
  void* kernel;
  std::span<const char> parameters;  // One struct. Up to 16 bytes, it starts with a pointer.
  std::span<char> static_lds;
  unsigned dynamic_lds_bytes;
  Dim3 grid;
  unsigned threads, wave_lanes;
};

// Throws if the kernel does what the hardware would not allow.
void Run(const Launch& launch);

}  // namespace model
