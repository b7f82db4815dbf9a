// Takes the place of the header of this name, and launches on the model.
#pragma once

#include "kernels/common/tensor.h"
#include "tests/sm100/model/machine.h"

namespace warpkiln {

struct LaunchShape {
  unsigned blocks;
  int threads, shared_bytes, cluster = 1;
};

template <auto Kernel, class Params>
void Launch(const LaunchShape& shape, const Params& params, Stream) {
  model::Run(shape.blocks, shape.threads, shape.cluster, shape.shared_bytes,
             [&] { Kernel(params); });
}

}  // namespace warpkiln
