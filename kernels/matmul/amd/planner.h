// Makes a row of a product's table from one tile of the pipeline.
#pragma once

#include "kernels/matmul/amd/shape.h"

namespace warpkiln::amd {

// A step takes `depth` values along K. `schedule` has what is particular to the row.
matmul::Variant PipelineVariant(const char* name, int tile_rows, int depth,
                                matmul::LaunchFunction launch, Schedule schedule = {});

}  // namespace warpkiln::amd
