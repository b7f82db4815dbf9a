// The one tile of AMD's matrix products. Nothing has been timed on these GPUs, so it is chosen to
// fit the smallest LDS, and is the same for every problem: a row's bits never depend on the batch.
#pragma once

#include "kernels/runtime/device_facts.h"

namespace warpkiln::amd {

inline constexpr int kTileRows = 64, kTileCols = 128, kTileThreads = 256;

constexpr int StagesOf(int gfx) { return gfx == 1250 ? 3 : 2; }

// Why the pipeline cannot serve a problem, or null.
inline const char* PipelineRefusal(bool b_is_aligned, const DeviceFacts& device) {
  if (!device.gfx) return "it needs an AMD GPU";
  return b_is_aligned ? nullptr : "it needs contiguous rows of b that are aligned to 16 bytes";
}

}  // namespace warpkiln::amd
