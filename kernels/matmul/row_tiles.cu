#include "kernels/common/log.h"
#include "kernels/common/matrix.h"
#include "kernels/device/convert.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/matmul/list_tiles.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kThreads = 256, kRowLanes = 32;
using Scan = BlockScan<kThreads>;

struct ListParams {
  RowTileLists lists;
  const int* values;
  int64_t stride;
  int experts, rows;
  bool are_offsets;
  uint32_t alignment;
  int* run_starts;
  Matrix out;
  int cols, packets;  // Of a row of `out`. Its first columns are so many aligned packets.

  __device__ int At(int i) const { return values[i * stride]; }
  __device__ int ExpertOf(int row) const {
    return uint32_t(At(row)) < uint32_t(experts) ? At(row) : -1;
  }
};

static __device__ __forceinline__ void ListGroups(const ListParams& p, Scan::TempStorage& scan) {
  const int limit = p.are_offsets ? p.rows : p.rows / p.experts;
  int last_end = 0;
  ListTiles<kThreads>(p.lists, blockIdx.x, p.experts, [&](int expert) -> RowTile {
    const int size = expert < p.experts ? min(max(p.At(expert), 0), limit) : 0;
    if (!p.are_offsets) {
      const int row = min(expert, p.experts - 1) * limit;
      return {expert, row, row + size};
    }
    int row, greatest;
    Scan(scan).ExclusiveScan(size, row, last_end, [](int x, int y) { return max(x, y); }, greatest);
    last_end = max(last_end, greatest);
    if (p.alignment > 1) row = min(RoundUp(uint32_t(row), p.alignment), uint32_t(limit));
    return {expert, row, max(row, size)};
  });
}

static __device__ __forceinline__ void ListRuns(const ListParams& p, Scan::TempStorage& scan) {
  constexpr int kStrip = 16;  // Rows that a thread looks at together.
  int runs = 0;
  for (int64_t top = 0; top < p.rows; top += kThreads * kStrip) {
    const int first = std::min<int64_t>(top + threadIdx.x * kStrip, p.rows);
    int experts[kStrip + 1];
#pragma unroll
    for (int i = 0; i <= kStrip; ++i)
      experts[i] = p.ExpertOf(min(max(first + i - 1, 0), p.rows - 1));
    const auto starts = [&](int i) { return first + i == 0 || experts[i] != experts[i + 1]; };
    int count = 0, before, total;
#pragma unroll
    for (int i = 0; i < kStrip; ++i) count += starts(i);
    Scan(scan).ExclusiveSum(count, before, total);
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      if (starts(i)) p.run_starts[runs + before++] = first + i;
    }
    runs += total;
    __syncthreads();
  }
  if (threadIdx.x == 0) p.run_starts[runs] = p.rows;
  __syncthreads();
  ListTiles<kThreads>(p.lists, false, runs, [&](int run) -> RowTile {
    if (run >= runs) return {};
    const int row = p.run_starts[run], expert = p.ExpertOf(row);
    return {expert, row, expert < 0 ? row : p.run_starts[run + 1]};
  });
}

static __device__ bool IsPadding(const ListParams& p, int row) {
  if (!p.are_offsets) return p.ExpertOf(row) < 0;
  // Only the first group that ends past the last multiple can have this row.
  const int multiple = row - row % p.alignment;
  int end = p.rows;
#pragma unroll 8
  for (int expert = p.experts - 1; expert >= 0; --expert) {
    if (p.At(expert) > multiple) end = p.At(expert);
  }
  return end <= row;
}

static __device__ void ZeroRow(const ListParams& p, int row, int lane) {
  const int size = SizeOf(p.out.dtype);
  auto* const packets =
      reinterpret_cast<Packet*>(static_cast<char*>(p.out.data) + p.out.Offset(row, 0) * size);
  for (int i = lane; i < p.packets; i += kRowLanes) packets[i] = {};
  for (int col = p.packets * (sizeof(Packet) / size) + lane; col < p.cols; col += kRowLanes) {
    StoreFloat(p.out.data, p.out.dtype, p.out.Offset(row, col), 0);
  }
}

// Blocks take the rows in turn. They look at many before they store, since loads queue behind
// stores.
static __device__ void ZeroPadding(const ListParams& p, uint32_t block, uint32_t blocks) {
  __shared__ bool is_padding[kThreads];
  for (uint32_t first = block; first < p.rows; first += kThreads * blocks) {
    const int count = min(CeilDiv(p.rows - first, blocks), uint32_t{kThreads});
    if (threadIdx.x < count) is_padding[threadIdx.x] = IsPadding(p, first + threadIdx.x * blocks);
    __syncthreads();
    for (int i = threadIdx.x / kRowLanes; i < count; i += kThreads / kRowLanes) {
      if (is_padding[i]) ZeroRow(p, first + i * blocks, threadIdx.x % kRowLanes);
    }
    __syncthreads();
  }
}

// A block for each list, and any others for the padding.
template <bool kByRow>
__global__ __launch_bounds__(kThreads) void ListRowTiles(const __grid_constant__ ListParams p) {
  __shared__ Scan::TempStorage scan;
  const int listers = p.lists.count();
  AwaitPreviousKernel();
  if (blockIdx.x >= listers) return ZeroPadding(p, blockIdx.x - listers, gridDim.x - listers);
  kByRow ? ListRuns(p, scan) : ListGroups(p, scan);
}

void LaunchListRowTiles(const Groups& groups, int experts, const RowTileLists& lists,
                        int* run_starts, const TensorView& out, Stream stream) {
  constexpr int kMostZeroingBlocks = 512;  // They all start at once.
  const Matrix matrix = Rows(out).matrix();
  const int rows = RowCount(out), cols = out.shape[-1];
  const ListParams params{.lists = lists,
                          .values = static_cast<const int*>(groups.values().data),
                          .stride = groups.values().strides[0],
                          .experts = experts,
                          .rows = rows,
                          .are_offsets = groups.offsets.has_value(),
                          .alignment = uint32_t(groups.alignment),
                          .run_starts = run_starts,
                          .out = matrix,
                          .cols = cols,
                          .packets = matrix.RowsAlignedTo(sizeof(Packet))
                                         ? cols / int(sizeof(Packet) / SizeOf(out.dtype))
                                         : 0};
  const int zeroing =
      groups.has_padding() ? std::min(CeilDiv(rows, kThreads / kRowLanes), kMostZeroingBlocks) : 0;
  const LaunchShape shape{
      .grid = unsigned(lists.count() + zeroing), .threads = kThreads, .bridges = true};
  NoteKernel("groups", "list_tiles");
  groups.row_experts ? Launch<ListRowTiles<true>>(shape, params, stream)
                     : Launch<ListRowTiles<false>>(shape, params, stream);
}

}  // namespace warpkiln
