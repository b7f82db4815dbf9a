// The counting sort of steps.h. Its atomics only count, so their order changes nothing.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/matmul/list_tiles.cuh"
#include "kernels/moe/choices.cuh"
#include "kernels/moe/runs.cuh"
#include "kernels/moe/steps.h"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

constexpr int kThreads = kSortThreads;
constexpr int kInFlight = 4;  // Loads of a thread.

struct SortParams {
  Sorting sorting;
  int tokens, topk, experts;
  Choices choices;

  SortParams(const Layer& layer, const Sorting& sorting)
      : sorting(sorting),
        tokens(layer.problem.tokens),
        topk(layer.problem.topk),
        experts(layer.problem.experts),
        choices(layer.args) {}

  __device__ int SectionStart(int section) const {
    const int64_t token = int64_t{section} * sorting.section_tokens;
    return token < tokens ? token : tokens;
  }

  // The whole block calls count(expert) for these tokens' pairs that are not skipped.
  template <class Count>
  __device__ __forceinline__ void ForEachPair(int first_token, int end_token, Count count) const {
    constexpr int kIds = 8;
    const uint32_t end = end_token * topk;
#pragma unroll 1
    for (uint32_t first = first_token * topk + threadIdx.x; first < end; first += kIds * kThreads) {
      int chosen[kIds];
      choices.ExpertsOf(first, kThreads, end, chosen);
#pragma unroll
      for (int i = 0; i < kIds; ++i) {
        if (chosen[i] >= 0) count(chosen[i]);
      }
    }
  }

  // The whole block adds the sections that were counted in advance to `counters`.
  __device__ void AddSections(int first, int end, int* counters) const {
    for (int expert = threadIdx.x; first < end && expert < experts; expert += kThreads) {
      int sum = 0;
#pragma unroll 16
      for (int i = first; i < end; ++i) sum += sorting.counts[i * (experts + 1) + expert];
      atomicAdd(counters + expert, sum);
    }
  }
};

__global__ void __launch_bounds__(kThreads) CountSections(const __grid_constant__ SortParams p) {
  int* const counters = DynamicShared<int>();
  for (int expert = threadIdx.x; expert <= p.experts; expert += kThreads) counters[expert] = 0;
  __syncthreads();
  AwaitPreviousKernel();
  p.ForEachPair(p.SectionStart(blockIdx.x), p.SectionStart(blockIdx.x + 1),
                [&](int expert) { atomicAdd(counters + expert, 1); });
  __syncthreads();
  int* const counts = p.sorting.counts + blockIdx.x * (p.experts + 1);
  int sum = 0;
  for (int expert = threadIdx.x; expert < p.experts; expert += kThreads) {
    sum += counts[expert] = counters[expert];
  }
  atomicAdd(counters + p.experts, sum);
  __syncthreads();
  if (threadIdx.x == 0) counts[p.experts] = counters[p.experts];
}

// Copies tokens to the rows of their pairs. Half a warp takes one block of 128 columns.
template <class T, bool kVectors>
class Scatter {
 public:
  Scatter(const TensorView& x, const Activations& to)
      : x_(x),
        values_(to.values),
        codes_(to.values),
        scale_(to.scale ? Rows(*to.scale).matrix() : Matrix{}),
        sources_(to.sources),
        runs_(RoundUp(x.shape[-1], kFp8BlockSize) / kRun) {}

  // The whole block, for `count` pairs from `first` on, which have these rows.
  __device__ void Run(const SortParams& p, int first, int count, const int* rows) const {
    const int first_token = p.choices.TokenOf(first);
    const uint32_t items = (p.choices.TokenOf(first + count - 1) + 1 - first_token) * runs_.value();
    if (sources_ && threadIdx.x < count && rows[threadIdx.x] >= 0) {
      sources_[rows[threadIdx.x]] = p.choices.TokenOf(first + threadIdx.x);
    }
    for (uint32_t start = 0; start < items; start += kInFlight * kThreads) {
      warpkiln::Run<T> runs[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const uint32_t item = start + i * kThreads + threadIdx.x;
        const auto [token, run] = runs_.Divide(item);
        if (item < items) runs[i] = x_.Load(first_token + token, run * kRun);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (start + i * kThreads >= items) break;
        const uint32_t item = start + i * kThreads + threadIdx.x;
        const auto [token, run] = runs_.Divide(item);
        const int own = item < items ? (first_token + token) * p.topk - first : count;
        Write(runs[i], first_token + token, run * kRun, rows + max(own, 0),
              min(p.topk + min(own, 0), count - max(own, 0)));
      }
    }
  }

 private:
  // The whole warp calls it.
  __device__ void Write(const warpkiln::Run<T>& run, int token, int col, const int* rows,
                        int copies) const {
    if (!scale_.data) {
      for (int i = 0; i < copies; ++i) {
        if (rows[i] >= 0) values_.Store(rows[i], col, run);
      }
      return;
    }
    constexpr int kLanes = kFp8BlockSize / kRun;
    const Fp8Scale scale(MaxOverLanes<kLanes>(AbsMax(Convert<float>(run))));
    const auto codes = BitCast<warpkiln::Run<uint8_t>>(scale.Quantize(run));
    if (sources_ && copies > 0) codes_.Store(token, col, codes);
    for (int i = 0; !sources_ && i < copies; ++i) {
      if (rows[i] >= 0) codes_.Store(rows[i], col, codes);
    }
    for (int i = threadIdx.x % kLanes; i < copies; i += kLanes) {
      if (rows[i] < 0) continue;
      static_cast<float*>(scale_.data)[scale_.Offset(rows[i], col / kFp8BlockSize)] = scale.value();
    }
  }

  RowAccess<T, kVectors> x_, values_;
  RowAccess<uint8_t, kVectors> codes_;
  Matrix scale_;
  int* sources_;
  Divisor runs_;  // Of a row.
};

template <class T, bool kVectors>
struct PlaceParams {
  SortParams sort;
  int pass;
  int listers;  // The first blocks each fill a list, and the others place pairs.
  Scatter<T, kVectors> scatter;
  RowTileLists up, down;
};

// The first section of a pass, and its end.
static __device__ int2 SectionsOf(const SortParams& p, int pass) {
  const Sorting& sorting = p.sorting;
  if (sorting.passes == 1) return {0, sorting.sections};
  __shared__ int sizes[kMaxSections];
  if (threadIdx.x < sorting.sections) {
    sizes[threadIdx.x] = sorting.counts[threadIdx.x * (p.experts + 1) + p.experts];
  }
  __syncthreads();
  int2 range{0, 0};
  for (int i = 0, row = 0; i < sorting.sections; row += sizes[i++]) {
    range.x += row < int64_t{pass} * sorting.pass_rows;
    range.y += row < int64_t{pass + 1} * sorting.pass_rows;
  }
  return range;
}

// Turns each expert's count into its first row. starts[experts] becomes the end of all.
static __device__ void CountsToStarts(int* starts, int experts) {
  using Scan = BlockScan<kThreads>;
  __shared__ Scan::TempStorage scan;
  for (int first = 0, used = 0; first <= experts; first += kThreads) {
    const int expert = first + threadIdx.x;
    int before, total;
    Scan(scan).ExclusiveSum(expert < experts ? starts[expert] : 0, before, total);
    if (expert <= experts) starts[expert] = used + before;
    used += total;
    __syncthreads();
  }
}

template <class T, bool kVectors>
__global__ void __launch_bounds__(kThreads)
    Place(const __grid_constant__ PlaceParams<T, kVectors> params) {
  const SortParams& p = params.sort;
  const Sorting& sorting = p.sorting;
  __shared__ int chosen[kThreads], rows[kThreads];
  int* const next_row = DynamicShared<int>();
  for (int expert = threadIdx.x; expert < p.experts; expert += kThreads) next_row[expert] = 0;
  const int block = int(blockIdx.x) - params.listers, first_token = block * sorting.block_tokens;
  const int section = first_token / sorting.section_tokens;
  TouchParameters(params);
  __syncthreads();
  AwaitPreviousKernel();

  const int2 sections = SectionsOf(p, params.pass);
  if (block >= 0 && (section < sections.x || section >= sections.y)) return;
  const auto count = [&](int expert) { atomicAdd(next_row + expert, 1); };
  const int end =
      block < 0 ? 0 : (first_token + min(sorting.block_tokens, p.tokens - first_token)) * p.topk;
  int own_expert[1];
  p.choices.ExpertsOf(first_token * p.topk + threadIdx.x, 0, end, own_expert);
  sorting.sections > 1 ? p.AddSections(sections.x, sections.y, next_row)
                       : p.ForEachPair(0, p.tokens, count);
  __syncthreads();
  CountsToStarts(next_row, p.experts);

  if (block < 0) {
    const int index = int(blockIdx.x) - params.down.count();
    if (blockIdx.x == 0) {
      for (int i = threadIdx.x; i < p.experts; i += kThreads) sorting.offsets[i] = next_row[i + 1];
      if (threadIdx.x < 2) {
        sorting.tokens[threadIdx.x] = p.SectionStart(threadIdx.x ? sections.y : sections.x);
      }
    }
    if (index >= params.up.count()) return;
    ListTiles<kThreads>(index < 0 ? params.down : params.up, index < 0 ? blockIdx.x : index,
                        p.experts, [&](int expert) -> RowTile {
                          return {expert, next_row[min(expert, p.experts)],
                                  next_row[min(expert + 1, p.experts)]};
                        });
    return;
  }

  p.AddSections(sections.x, section, next_row);
  p.ForEachPair(p.SectionStart(section), first_token, count);
  for (int first = first_token * p.topk; first < end; first += kThreads) {
    const int pairs = min(kThreads, end - first), own = threadIdx.x;
    if (first > first_token * p.topk) p.choices.ExpertsOf(first + own, 0, end, own_expert);
    const int expert = chosen[own] = own_expert[0];
    __syncthreads();
    int row = -1;
    if (expert >= 0) {
      row = next_row[expert];
      for (int earlier = 0; earlier < own; ++earlier) row += chosen[earlier] == expert;
    }
    if (own < pairs) sorting.rows[first + own] = rows[own] = row;
    __syncthreads();
    if (expert >= 0) atomicAdd(next_row + expert, 1);
    params.scatter.Run(p, first, pairs, rows);
  }
}

static int CounterBytes(const Layer& layer) { return (layer.problem.experts + 1) * sizeof(int); }

void LaunchCount(const Layer& layer, const Sorting& sorting, Stream stream) {
  NoteKernel("moe", "count");
  Launch<CountSections>({unsigned(sorting.sections), kThreads, CounterBytes(layer), 1, true},
                        SortParams(layer, sorting), stream);
}

void LaunchPlace(const Layer& layer, const Sorting& sorting, int pass, const Activations& to,
                 const RowTileLists& up, const RowTileLists& down, Stream stream) {
  const TensorView& x = layer.args.x;
  const int listers = std::max(up.count() + down.count(), 1);
  const unsigned blocks = listers + CeilDiv(layer.problem.tokens, sorting.block_tokens);
  NoteKernel("moe", "place");
  Specialize(x.dtype, HasVectorRuns(x), [&]<class T, class V>(T, V) {
    const PlaceParams<T, V::value> p{{layer, sorting}, pass, listers, {x, to}, up, down};
    Launch<Place<T, V::value>>({blocks, kThreads, CounterBytes(layer), 1, true}, p, stream);
  });
}

}  // namespace warpkiln::moe
