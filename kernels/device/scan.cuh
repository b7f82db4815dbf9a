// Prefix sums and their like over a block, with an int for each thread.
#pragma once

#ifdef __CUDACC__
#include <cub/block/block_scan.cuh>
#else
#include "kernels/device/amd/scan.cuh"
#endif

namespace warpkiln {

#ifdef __CUDACC__
template <int kThreads>
using BlockScan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
#else
using amd::BlockScan;
#endif

}  // namespace warpkiln
