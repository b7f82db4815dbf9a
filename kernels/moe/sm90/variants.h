#pragma once

#include "kernels/moe/sorted.h"

namespace warpkiln::moe {

const char* StreamRefusal(const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> StreamSchedules(const Problem& problem, const DeviceFacts& device);
void RunStream(const Layer& layer, Arena& arena, std::optional<Stream> stream);

inline constexpr int kGatheringTileCols = 256;

const char* GatheringRefusal(const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> GatheringSchedules(const Problem& problem, const DeviceFacts& device);
void LaunchGatheringUp(const Layer& layer, const RowTiles& tiles, const Activations& from,
                       const Activations& to, Stream stream);

}  // namespace warpkiln::moe
