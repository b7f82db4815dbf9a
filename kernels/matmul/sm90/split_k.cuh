// Adds up the partial sums of a cluster whose blocks each took a part of K.
//
// Warp w's result belongs to block w % splits. The other blocks' warps w write theirs straight into
// that block's inbox, and it adds them in rank order: no atomics, and no cluster-wide barrier.
#pragma once

#include "kernels/device/sm90/barrier.cuh"
#include "kernels/matmul/product.h"

namespace warpkiln::matmul {

// Which steps along K each block takes. The first few take one more. The clusters of a schedule's
// parts lie along the grid's z.
struct SplitParts {
  constexpr SplitParts(int steps, const Schedule& schedule)
      : splits(schedule.splits),
        each(steps / (splits * schedule.parts)),
        longer(steps % (splits * schedule.parts)),
        part_stride(schedule.parts > 1 ? splits : 0) {}

  __device__ int rank() const { return splits > 1 ? cute::block_rank_in_cluster() : 0; }
  __device__ int index() const { return rank() + blockIdx.z * part_stride; }
  __device__ int first() const { return index() * each + min(index(), longer); }
  __device__ int count() const { return each + (index() < longer); }

  int splits, each, longer, part_stride;
};

// A thread holds N accumulators. The inbox has ceil(warps / splits) * (splits - 1) * 128 * N bytes.
template <int N>
class SplitSum {
 public:
  __device__ SplitSum(int splits, int rank, void* inbox, sm90::Barrier& barrier)
      : splits_(splits), rank_(rank), inbox_(static_cast<float4*>(inbox)), barrier_(barrier) {}

  // One thread, before PublishBarriers. `warps` of each block will call Reduce.
  __device__ void InitBarrier(int warps) const {
    if (splits_ > 1) barrier_.init(1);
    Expect(warps);
  }

  // The same at any later time, for a barrier that was set up for one arrival.
  __device__ void Expect(int warps) const {
    if (splits_ == 1) return;
    barrier_.arrive_and_expect_tx(CeilDiv(warps - rank_, splits_) * (splits_ - 1) * 128 * N);
  }

  __device__ bool Owns(int warp) const { return warp % splits_ == rank_; }

  // Returns whether this warp now holds the whole sum.
  __device__ bool Reduce(int warp, float (&sum)[N]) const {
    if (splits_ == 1) return true;
    const int owner = warp % splits_;
    float4* slot = inbox_ + warp / splits_ * (splits_ - 1) * kSlot + sm90::LaneIndex();
    if (owner != rank_) {
      slot += (rank_ - (rank_ > owner)) * kSlot;
#pragma unroll
      for (int i = 0; i < N; i += 4) {
        // In this order, sums that add up products keep out of those products' register banks.
        sm90::SendToBlock(owner, slot + 8 * i, {sum[i + 1], sum[i], sum[i + 3], sum[i + 2]},
                          barrier_);
      }
      return false;
    }
    barrier_.wait(0);
#pragma unroll 1
    for (int sender = 1; sender < splits_; ++sender, slot += kSlot) {
#pragma unroll
      for (int i = 0; i < N; i += 4) {
        const float4 part = slot[8 * i];
        sum[i] += part.y, sum[i + 1] += part.x, sum[i + 2] += part.w, sum[i + 3] += part.z;
      }
    }
    return true;
  }

 private:
  static constexpr int kSlot = 32 * N / 4;  // One warp's sums, in float4s.

  int splits_, rank_;
  float4* inbox_;
  sm90::Barrier& barrier_;
};

}  // namespace warpkiln::matmul
