// Takes the place of the header of this name, which runs on Hopper.
#pragma once

#include <cstring>

#include "tests/sm100/model/builtins.h"

namespace cute {
inline bool elect_one_sync() { return threadIdx.x % 32 == 7; }  // The ISA does not say which.
inline uint32_t block_rank_in_cluster() { return blockIdx.x % clusterDim.x; }
inline dim3 cluster_grid_dims() { return gridDim.x / clusterDim.x; }
}  // namespace cute

namespace warpkiln::sm90 {

using model::Barrier;

struct StageBarriers {
  Barrier full, empty;
};

struct RingPosition {
  int stage = 0;
  uint32_t phase = 0;

  void Advance(int stages) {
    stage = (stage + 1) % stages;
    phase ^= stage == 0;
  }
};

inline int WarpIndex() { return threadIdx.x / 32; }
inline int LaneIndex() { return threadIdx.x % 32; }
inline uint32_t ClusterIndex() { return blockIdx.x / clusterDim.x; }
inline void PublishBarriers(bool clustered) {
  clustered ? model::SyncCluster() : model::SyncBlock();
}
inline void FenceForAsyncReads() {}  // Proxies are not modelled.

inline void SendToBlock(int rank, float4* slot, float4 value, Barrier& barrier) {
  const auto in_receiver = [rank](void* own, int bytes) {
    return model::BlockOfRank(rank).At(static_cast<char*>(own) - model::Self().block->shared,
                                       bytes);
  };
  model::BlockOfRank(rank).copies.push_back(
      [value, to = in_receiver(slot, 16), counter = in_receiver(&barrier, 8)] {
        memcpy(to, &value, 16);
        reinterpret_cast<Barrier*>(counter)->CountBytes(16);
      });
}

}  // namespace warpkiln::sm90
