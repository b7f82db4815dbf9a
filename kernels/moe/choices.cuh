// Which expert each pair has chosen, and with what weight.
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/device/fetch.cuh"
#include "kernels/moe/layer.h"

namespace warpkiln::moe {

class Choices {
 public:
  explicit Choices(const MoeArgs& args)
      : ids_(args.topk_ids),
        weights_(args.topk_weights),
        topk_(std::max<int64_t>(args.topk_ids.shape[-1], 1)),
        experts_(args.w_up.shape[0]),
        id_limit_(args.expert_map ? args.expert_map->numel() : experts_),
        map_(args.expert_map ? static_cast<const int*>(args.expert_map->data) : nullptr),
        map_stride_(args.expert_map ? args.expert_map->strides[0] : 0) {}

  __device__ int TokenOf(int pair) const { return topk_.Divide(pair).quotient; }

  // Each pair's index in the weights, or -1 if it is skipped. They are `step` apart, and those from
  // `end` on are skipped too. All their loads are in flight together.
  template <int N>
  __device__ __forceinline__ void ExpertsOf(uint32_t first, int step, uint32_t end,
                                            int (&experts)[N]) const {
    FetchedIndex ids[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t pair = first + i * step;
      ids[i] = pair < end ? FetchIndex(At(ids_, pair), ids_.dtype()) : FetchedIndex{~0u, 0};
    }
#pragma unroll
    for (int i = 0; i < N; ++i) experts[i] = ids[i].Below(id_limit_);
    Localise(experts);
  }

  // The same for one pair. Its address can be found before the previous kernel has ended.
  __device__ const char* IdOf(int pair) const { return At(ids_, pair); }
  __device__ int ExpertAt(const char* id) const {
    int expert[] = {FetchIndex(id, ids_.dtype()).Below(id_limit_)};
    Localise(expert);
    return expert[0];
  }

  // In two steps, so that several loads can be in flight.
  __device__ uint32_t FetchWeight(int pair) const {
    return FetchFloat(At(weights_, pair), weights_.dtype());
  }
  __device__ float DecodeWeight(uint32_t bits) const { return DecodeFloat(bits, weights_.dtype()); }

 private:
  // From the router's numbers to this rank's.
  template <int N>
  __device__ __forceinline__ void Localise(int (&experts)[N]) const {
    if (!map_) return;
#pragma unroll
    for (int& expert : experts) expert = expert < 0 ? -1 : map_[expert * map_stride_];
#pragma unroll
    for (int& expert : experts) expert = uint32_t(expert) < uint32_t(experts_) ? expert : -1;
  }

  __device__ const char* At(const Rows& rows, int pair) const {
    const auto [token, slot] = topk_.Divide(pair);
    return static_cast<const char*>(rows.data()) + rows.Offset(token, slot) * SizeOf(rows.dtype());
  }

  Rows ids_, weights_;
  Divisor topk_;
  int experts_, id_limit_;
  const int* map_;
  int64_t map_stride_;
};

}  // namespace warpkiln::moe
