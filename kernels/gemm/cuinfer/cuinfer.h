// The product on Iluvatar's GPUs. They pass for CUDA devices, but no code of NVIDIA's runs there,
// so this path asks for no device facts and launches no kernel of ours, not even a copy.
#pragma once

#include "kernels/matmul/call.h"

namespace warpkiln::cuinfer {

// The call is valid, but cuinfer can serve it only from dense copies, with `acc` as `out`.
struct LayoutError : ValueError {
  using ValueError::ValueError;
};

// Whether the call names this back end, or names none while the library loads.
bool IsChosen(const matmul::Call& call);

void Run(const matmul::Call& call, Stream stream);

}  // namespace warpkiln::cuinfer
