#pragma once

#include "kernels/moe/sorted.h"

namespace warpkiln::moe {

const char* Fp8StreamRefusal(const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> Fp8StreamSchedules(const Problem& problem, const DeviceFacts& device);
void RunFp8Stream(const Layer& layer, Arena& arena, std::optional<Stream> stream);

const char* MxStreamRefusal(const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> MxStreamSchedules(const Problem& problem, const DeviceFacts& device);
void RunMxStream(const Layer& layer, Arena& arena, std::optional<Stream> stream);

inline constexpr int kGatheringTileCols = 256;

const char* GatheringRefusal(const Problem& problem, const DeviceFacts& device);
std::vector<Schedule> GatheringSchedules(const Problem& problem, const DeviceFacts& device);
void LaunchGatheringUp(const Layer& layer, const RowTiles& tiles, const Activations& from,
                       const Activations& to, Stream stream);

}  // namespace warpkiln::moe
