// A block's own list of each expert's pairs, in runs of at most kColumns. All blocks get the same
// runs. The order within a run varies, which changes no result.
#pragma once

#include "kernels/device/scan.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/moe/sm90/fp8_stream_shape.h"
#include "kernels/moe/sm90/streaming.cuh"

namespace warpkiln::moe {

template <int kColumns>
class ExpertRuns {
 public:
  // The whole block, which must synchronise before List.
  __device__ ExpertRuns(const Fp8StreamLayout& layout, char* shared, int experts,
                        const StreamedProduct& product)
      : product_(product),
        scratch_(*reinterpret_cast<Scratch*>(shared)),
        runs_(reinterpret_cast<ExpertRun*>(shared + layout.runs)),
        pairs_(reinterpret_cast<uint16_t*>(shared + layout.pairs)),
        experts_(experts),
        own_id_(product.OwnId()) {
    for (int expert = threadIdx.x; expert < experts; expert += kThreads)
      scratch_.places[expert] = 0;
  }

  // The whole block. Until it returns, it uses the memory of the stages.
  __device__ __forceinline__ void List() {
    const int own = product_.OwnExpert(own_id_);
    if (own >= 0) atomicAdd(scratch_.places + own, 1);
    CountOthers();
    __syncthreads();
    const bool has_parts = __syncthreads_or(CountsToRuns());
#pragma unroll 1
    for (int pair = threadIdx.x; pair < product_.pairs; pair += kThreads) {
      const int expert = pair < kThreads ? own : scratch_.chosen[pair];
      product_.Note(pair, expert >= 0);
      if (expert < 0) continue;
      const int place = atomicAdd(scratch_.places + expert, 1);
      pairs_[place] = pair, scratch_.keys[place] = expert << 16 | pair;
    }
    if (has_parts) {
      __syncthreads();
      OrderParts();
    }
    sm90::FenceForAsyncReads();
    __syncthreads();
  }

  __device__ int size() const { return size_; }
  __device__ ExpertRun operator[](int index) const { return runs_[index]; }
  __device__ int Pair(int place) const { return pairs_[place]; }

 private:
  static constexpr int kThreads = Fp8StreamLayout::kThreads;
  using Scan = BlockScan<kThreads>;

  struct Scratch {
    int places[Fp8StreamLayout::kMaxExperts];  // An expert's count, then its next place.
    int keys[Fp8StreamLayout::kMaxPairs];      // By place: the expert and the pair.
    int16_t chosen[Fp8StreamLayout::kMaxPairs];
    Scan::TempStorage scan;
  };
  static_assert(sizeof(Scratch) <= Fp8StreamLayout::Scales(kColumns));

  // This thread's pairs after its first.
  __device__ __forceinline__ void CountOthers() {
    constexpr int kAtOnce = kColumns == Fp8StreamLayout::kFewColumns ? 1 : 4;
#pragma unroll 1
    for (int first = kThreads + threadIdx.x; first < product_.pairs; first += kAtOnce * kThreads) {
      int experts[kAtOnce];
      product_.choices.ExpertsOf(first, kThreads, product_.pairs, experts);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads < product_.pairs)
          scratch_.chosen[first + i * kThreads] = experts[i];
        if (experts[i] >= 0) atomicAdd(scratch_.places + experts[i], 1);
      }
    }
  }

  // One scan adds both the pairs and, in its upper half, the runs. Returns whether one of this
  // thread's experts has several runs.
  __device__ __forceinline__ bool CountsToRuns() {
    constexpr int kRun = 1 << 16;
    const int each = CeilDiv(experts_, kThreads);
    const int first = each * threadIdx.x, end = min(first + each, experts_);
    int sum = 0, before, total;
#pragma unroll 1
    for (int expert = first; expert < end; ++expert) {
      const uint32_t count = scratch_.places[expert];
      sum += (count + kColumns - 1) / kColumns * kRun + count;
    }
    Scan(scratch_.scan).ExclusiveSum(sum, before, total);
    size_ = total >> 16;
    bool has_parts = false;
#pragma unroll 1
    for (int expert = first; expert < end; ++expert) {
      const int count = scratch_.places[expert];
      scratch_.places[expert] = uint16_t(before);
      has_parts |= count > kColumns;
#pragma unroll 1
      for (int left = count; left > 0; left -= kColumns) {
        const uint16_t size = min(left, kColumns);
        runs_[before >> 16] = {uint16_t(expert), uint16_t(before), size, count <= kColumns};
        before += kRun + size;
      }
    }
    return has_parts;
  }

  // Blocks must agree on how an expert's pairs are shared among its runs, so those are sorted.
  __device__ __forceinline__ void OrderParts() {
    const int used = scratch_.places[experts_ - 1];
#pragma unroll 1
    for (int place = threadIdx.x; place < used; place += kThreads) {
      const int key = scratch_.keys[place], expert = key >> 16;
      const int first = expert ? scratch_.places[expert - 1] : 0, end = scratch_.places[expert];
      if (end - first <= kColumns) continue;
      int sorted = first;
#pragma unroll 8
      for (int other = first; other < end; ++other) sorted += scratch_.keys[other] < key;
      pairs_[sorted] = key;
    }
  }

  const StreamedProduct& product_;
  Scratch& scratch_;
  ExpertRun* runs_;
  uint16_t* pairs_;
  int experts_, size_ = 0;
  const char* own_id_;
};

}  // namespace warpkiln::moe
