// The expert layer for any number of tokens: sort the pairs by expert, run two grouped products,
// and add up each token's rows.
#pragma once

#include "kernels/moe/steps.h"

namespace warpkiln::moe {

// An up product that gathers its tokens itself, and quantises what its activation gives.
using GatheringUp = void (*)(const Layer& layer, const RowTiles& tiles, const Activations& from,
                             const Activations& to, Stream stream);
inline constexpr int kGatheringTileRows = 128;

// As Variant::run. Without `gathering`, the up product is a public one too.
void RunSorted(const Layer& layer, GatheringUp gathering, Arena& arena,
               std::optional<Stream> stream);

}  // namespace warpkiln::moe
