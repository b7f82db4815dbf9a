// A block's own list of each expert's pairs, in runs that a tile has columns for. All blocks get
// the same runs. The order within a run varies, which changes no result.
#pragma once

#include "kernels/device/scan.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/moe/sm90/stream_shape.h"
#include "kernels/moe/sm90/streamed_product.cuh"

namespace warpkiln::moe {

template <StreamShape kShape>
class ExpertRuns {
 public:
  // The whole block, which must synchronise before List.
  __device__ ExpertRuns(const StreamLists& lists, char* shared, int experts,
                        const StreamedProduct& product)
      : product_(product),
        scratch_(*reinterpret_cast<Scratch*>(shared)),
        runs_(reinterpret_cast<ExpertRun*>(shared + lists.runs)),
        pairs_(reinterpret_cast<uint16_t*>(shared + lists.pairs)),
        served_(reinterpret_cast<bool*>(shared + lists.served)),
        run_pairs_(lists.run_pairs),
        experts_(experts),
        own_id_(Early(const_cast<char*>(product.choices.IdOf(min(OwnPair(), product.pairs - 1))))) {
    for (int expert = threadIdx.x; expert < experts; expert += kThreads)
      scratch_.places[expert] = 0;
    sm90::FenceForAsyncReads();
  }

  // The whole block. Until it returns, it uses the memory of the stages.
  __device__ __forceinline__ void List() {
    const int own = OwnPair() < product_.pairs ? product_.choices.ExpertAt(own_id_) : -1;
    if (product_.pairs <= kFewPairs && ListFew(own)) return;
    ListAny(threadIdx.x < product_.pairs ? own : -1);
  }

  __device__ int size() const { return size_; }
  __device__ ExpertRun operator[](int index) const { return runs_[index]; }
  __device__ int Pair(int place) const { return pairs_[place]; }
  __device__ bool IsServed(int pair) const { return served_[pair]; }
  __device__ bool serves_all() const { return serves_all_; }

 private:
  static constexpr int kThreads = kShape.threads();
  using Scan = BlockScan<kThreads>;

  struct Scratch {
    int places[kMaxStreamExperts];  // An expert's count, then its next place.
    int keys[kMaxStreamPairs];      // By place: the expert and the pair.
    int16_t chosen[kMaxStreamPairs];
    Scan::TempStorage scan;
  };
  static_assert(sizeof(Scratch) <= kShape.scales());

  // Among few pairs, every warp has them all.
  __device__ int OwnPair() const {
    return product_.pairs <= kFewPairs ? sm90::LaneIndex() : threadIdx.x;
  }

  // No weights are loaded until the list is made, so decoding gets a way with one barrier, in which
  // each expert has one run. Returns false if that is too short for one of them.
  __device__ __forceinline__ bool ListFew(int expert) {
    const int pair = sm90::LaneIndex();
    const uint32_t alike = __match_any_sync(~0u, expert), earlier = alike & ((1u << pair) - 1);
    const int count = __popc(alike);
    if (__any_sync(~0u, expert >= 0 && count > min(run_pairs_, kFewRunPairs))) return false;
    const uint32_t leaders = __ballot_sync(~0u, expert >= 0 && !earlier);
    size_ = __popc(leaders);
    serves_all_ = __all_sync(~0u, expert >= 0 || pair >= product_.pairs);
    const bool writes = threadIdx.x < product_.pairs;
    if (writes) served_[pair] = expert >= 0;
    if (writes && expert >= 0) {
      const int run = __popc(leaders & ((alike & -alike) - 1)), first = run * kFewRunPairs;
      pairs_[first + __popc(earlier)] = pair;
      if (!earlier) runs_[run] = {uint16_t(expert), uint16_t(first), uint16_t(count), true};
    }
    __syncthreads();
    if (writes) product_.Note(pair, expert >= 0);
    return true;
  }

  __device__ __forceinline__ void ListAny(int own) {
    if (own >= 0) atomicAdd(scratch_.places + own, 1);
    CountOthers();
    __syncthreads();
    const bool has_parts = __syncthreads_or(CountsToRuns());
#pragma unroll 1
    for (int pair = threadIdx.x; pair < product_.pairs; pair += kThreads) {
      const int expert = pair < kThreads ? own : scratch_.chosen[pair];
      served_[pair] = expert >= 0;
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

  // This thread's pairs after its first.
  __device__ __forceinline__ void CountOthers() {
    constexpr int kAtOnce = kShape.columns <= 16 ? 1 : 4;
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
      sum += ((count + run_pairs_ - 1) >> (__ffs(run_pairs_) - 1)) * kRun + count;
    }
    Scan(scratch_.scan).ExclusiveSum(sum, before, total);
    size_ = total >> 16, serves_all_ = uint16_t(total) == product_.pairs;
    bool has_parts = false;
#pragma unroll 1
    for (int expert = first; expert < end; ++expert) {
      const int count = scratch_.places[expert];
      scratch_.places[expert] = uint16_t(before);
      has_parts |= count > run_pairs_;
#pragma unroll 1
      for (int left = count; left > 0; left -= run_pairs_) {
        const uint16_t size = min(left, run_pairs_);
        runs_[before >> 16] = {uint16_t(expert), uint16_t(before), size, count <= run_pairs_};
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
      if (end - first <= run_pairs_) continue;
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
  bool* served_;
  int run_pairs_, experts_, size_ = 0;
  bool serves_all_ = false;
  const char* own_id_;
};

}  // namespace warpkiln::moe
