// The part of CUB's BlockScan that the portable kernels use.
#pragma once

namespace warpkiln::amd {

template <int kThreads>
class BlockScan {
  static constexpr int kLanes = 32;  // A wave, or half of one.
  static_assert(kThreads % kLanes == 0);

 public:
  // It may be used again after a __syncthreads().
  struct TempStorage {
    int totals[kThreads / kLanes];
  };

  __device__ explicit BlockScan(TempStorage& storage) : storage_(storage) {}

  // `before` combines `initial` and the earlier threads' values, and `total` all the values.
  template <class Combine>
  __device__ void ExclusiveScan(int value, int& before, int initial, Combine combine, int& total) {
    const int lane = threadIdx.x % kLanes, team = threadIdx.x / kLanes;
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const int earlier = __shfl_sync(~0u, value, lane - distance, kLanes);
      if (lane >= distance) value = combine(earlier, value);
    }
    if (lane == kLanes - 1) storage_.totals[team] = value;
    const int neighbour = __shfl_sync(~0u, value, lane - 1, kLanes);
    __syncthreads();

    before = initial;
    total = storage_.totals[0];
    for (int next = 1; next < kThreads / kLanes; ++next) {
      if (next == team) before = combine(before, total);
      total = combine(total, storage_.totals[next]);
    }
    if (lane > 0) before = combine(before, neighbour);
  }

  __device__ void ExclusiveSum(int value, int& before, int& total) {
    ExclusiveScan(value, before, 0, [](int x, int y) { return x + y; }, total);
  }

 private:
  TempStorage& storage_;
};

}  // namespace warpkiln::amd
