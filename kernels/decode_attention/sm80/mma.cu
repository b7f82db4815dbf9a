// Attention on mma.sync. The query heads of a group are the 16 rows of both products, so each key
// and value is read once. Every warp runs its own online softmax, and they are merged at the end.
#include <atomic>
#include <bit>

#include "kernels/decode_attention/sm80/heads.cuh"
#include "kernels/decode_attention/sm80/merge.cuh"
#include "kernels/decode_attention/sm80/ring.cuh"
#include "kernels/device/sm80/mma.cuh"
#include "kernels/runtime/cuda.h"

namespace warpkiln::decode_attention {
namespace {

// A warp's softmax so far. Lane 4g + t has parts of rows g and g + 8, as sm80::Mma lays them out.
template <class T, int kDim>
class Softmax {
 public:
  static constexpr int kPitch = 4 * (kDim + 8);  // Of the rows that Store writes.
  static constexpr int kMasses = MmaLayout::kMaxRows * kPitch;

  // `queries` is this lane's part of the first load of the queries, as an offset in their tile.
  __device__ Softmax(uint32_t lane, uint32_t tile, uint32_t queries)
      : lane_(lane), tile_(tile), queries_(queries) {
    if constexpr (kKeepsQueries) {
#pragma unroll
      for (int k = 0; k < kSteps; ++k) LoadQueries(k, q_[k]);
    }
  }

  // `exist` has a bit for each token of the stage that counts.
  __device__ void Attend(uint32_t stage, uint32_t exist, float scale_log2) {
    // Two chains of sums for each half of the tokens, since a lone warp waits on each product.
    float dots[2][2][4] = {};
    const uint32_t keys = Tile::Offset(lane_ % 8 + lane_ / 16 * 8, lane_ / 8 % 2);
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      uint32_t key[4];
      auto& q = q_[kKeepsQueries ? k : 0];
      if constexpr (!kKeepsQueries) LoadQueries(k, q);
      sm80::LoadMatrices(stage + Tile::Move(keys, 0, 2 * k), key);
      sm80::Mma<kType>(dots[k % 2][0], q, key[0], key[1]);
      sm80::Mma<kType>(dots[k % 2][1], q, key[2], key[3]);
    }

    uint32_t weights[4];
    float fades[2];
    exist >>= lane_ % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      Mass& mass = masses_[row];
      float logits[4], top = mass.top;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float dot = dots[0][i / 2][2 * row + i % 2] + dots[1][i / 2][2 * row + i % 2];
        logits[i] = exist & 1 << (i / 2 * 8 + i % 2) ? dot * scale_log2 : -INFINITY;
        top = fmaxf(top, logits[i]);
      }
      top = fmaxf(top, ExchangeLanes(top, 1));
      top = fmaxf(top, ExchangeLanes(top, 2));
      fades[row] = Exp2(mass.top - top);
      mass = {top, mass.total * fades[row]};
#pragma unroll
      for (float& logit : logits) mass.total += logit = Exp2(logit - top);
      weights[row] = PackPair<T>(logits[0], logits[1]);
      weights[row + 2] = PackPair<T>(logits[2], logits[3]);
    }
    if (__any_sync(~0u, fades[0] != 1 || fades[1] != 1)) {
#pragma unroll
      for (auto& sums : sums_) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] *= fades[i / 2];
      }
    }

    const uint32_t values = Tile::Offset(lane_ % 16, lane_ / 16);
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      uint32_t value[4];
      sm80::LoadMatrices<true>(stage + Ring<kDim>::kValues + Tile::Move(values, 0, 2 * k), value);
      sm80::Mma<kType>(sums_[2 * k], weights, value[0], value[1]);
      sm80::Mma<kType>(sums_[2 * k + 1], weights, value[2], value[3]);
    }
  }

  // It comes last, since beside a large sink float16 would lose the tokens' probabilities.
  __device__ void AddSink(int row, Mass sink) {
    Mass& mass = masses_[row];
    const float top = fmaxf(mass.top, sink.top), fade = Exp2(mass.top - top);
    mass = {top, mass.total * fade + (lane_ % 4 ? 0 : sink.total * Exp2(sink.top - top))};
#pragma unroll
    for (auto& sums : sums_) sums[2 * row] *= fade, sums[2 * row + 1] *= fade;
  }

  // Writes the first `rows` rows of sums at `offset`, and their masses at kMasses after that.
  __device__ void Store(uint32_t offset, uint32_t rows) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t row = lane_ / 4 + 8 * half;
      const Mass mass{masses_[half].top, SumOverLanes(masses_[half].total, 4)};
      if (row >= rows) continue;
      if (lane_ % 4 == 0) SharedAt<Mass>(offset + kMasses)[row] = mass;
      float2* const to = SharedAt<float2>(offset + row * kPitch) + lane_ % 4;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) to[4 * i] = {sums_[i][2 * half], sums_[i][2 * half + 1]};
    }
  }

 private:
  using Tile = sm80::Swizzled<2 * kDim>;
  static constexpr DType kType = std::is_same_v<T, __half> ? DType::kFloat16 : DType::kBFloat16;
  static constexpr int kSteps = kDim / 16;
  static constexpr bool kKeepsQueries = kDim <= 128;  // Wider sums leave no registers for them.

  __device__ void LoadQueries(int step, uint32_t (&q)[4]) const {
    sm80::LoadMatrices(tile_ + Tile::Move(queries_, 0, 2 * step), q);
  }

  uint32_t lane_, tile_, queries_;
  uint32_t q_[kKeepsQueries ? kSteps : 1][4];
  Mass masses_[2] = {{kNoTop, 0}, {kNoTop, 0}};
  float sums_[2 * kSteps][4] = {};
};

// Merges the warps' parts, and takes them to the output, the workspace or the cluster.
template <class T, int kDim>
__device__ __forceinline__ void Finish(const MmaParams& p, const Work& work, uint32_t busy) {
  constexpr uint32_t kRowItems = kDim / 4, kStride = Ring<kDim>::kBytes;
  const Operands& op = p.op;
  const uint32_t items = work.rows * kRowItems;
  const Cluster cluster(p.layout, work.split, busy, items);
  const bool exchanges = p.clustered && busy > 1;
  const auto store = [&](uint32_t index, const Item& item) {
    const uint32_t head = work.first_head + index / kRowItems, col = index % kRowItems * 4;
    if (col >= op.dim) return;
    const float factor = Normaliser(item.mass);
    *reinterpret_cast<uint2*>(op.out.At(work.sequence, head) + 2 * col) = {
        PackPair<T>(item.sums.x * factor, item.sums.y * factor),
        PackPair<T>(item.sums.z * factor, item.sums.w * factor)};
  };
  __syncthreads();
#pragma unroll 1
  for (uint32_t index = threadIdx.x; index < items; index += blockDim.x) {
    const uint32_t row = index / kRowItems, col = index % kRowItems * 4;
    const Item item = Item::Merge(blockDim.x / 32, Softmax<T, kDim>::kMasses + row * sizeof(Mass),
                                  kStride, row * Softmax<T, kDim>::kPitch + 4 * col, kStride);
    if (exchanges) {
      cluster.Send(index, item);
    } else if (!op.sums) {
      store(index, item);
    } else if (col < op.dim) {
      const uint32_t head = work.sequence * op.heads + work.first_head + row;
      const size_t part = size_t{head} * p.splits.value() + work.split;
      if (col == 0) op.masses[part] = item.mass;
      *reinterpret_cast<float4*>(op.sums + part * op.dim + col) = item.sums;
    }
  }
  if (exchanges) cluster.Receive(store);
}

template <class T, int kDim>
__global__ void __launch_bounds__(32 * MmaLayout::kMaxWarps, 1)
    Mma(const __grid_constant__ MmaParams p) {
  constexpr int kStages = MmaLayout::kStages;
  const Operands& op = p.op;
  if (!op.sums) AdmitNextKernel();
  TouchParameters(p);
  const Work work(p);
  Heads<T, kDim> heads(p, work);
  Ring<kDim> ring(p, work);
  if (p.clustered) Cluster::Open(p.layout);

  const auto tile_of = [&](int stage) { return work.first_tile + stage * work.tile_step; };
  Span span;
  uint64_t exist;  // 16 bits for each stage, the oldest lowest.

  // Before the wait, the length and the pages are guesses, though bounded like any others. Loads
  // start on them, which saves two trips to memory. Only if the previous kernel did change one does
  // this loop run again.
#pragma unroll 1
  for (bool first = true;; first = false) {
    span = Span::Of(op, Uniform(Span::Load(op, work.sequence).end));
    Token tokens[kStages];
    char* rows[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) tokens[i] = ring.Find(span, tile_of(i));
    heads.Aim(span);
#pragma unroll
    for (int i = 0; i < kStages; ++i) rows[i] = ring.Row(tokens[i]);
    heads.Prefetch();
    if (first && p.clustered) Cluster::Meet();
    AwaitPreviousKernel();

    heads.Fetch(span);
    const FetchedIndex length = Span::FetchLength(op, work.sequence);
    Token again[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) again[i] = tokens[i].Again(op);
    exist = 0;
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      exist |= uint64_t{ring.Fill(i, span, tile_of(i), rows[i])} << 16 * i;
    }
    bool right = Span::Bounded(op, length) == span.end;
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      right &= again[i].page.low == tokens[i].page.low && again[i].page.high == tokens[i].page.high;
    }
    if (__all_sync(~0u, right)) break;
    sm80::AwaitCopies<0>();
  }
  const bool has_sinks = op.sinks && work.first_tile == 0;
  uint32_t sinks[2] = {};
  if (has_sinks) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t head = work.first_head + min(work.lane / 4 + 8 * i, work.rows - 1);
      sinks[i] = FetchFloat(op.sinks.At(head), op.sinks.dtype);
    }
  }
  uint32_t busy = span.BusySplits(p.splits.value(), p.warps_log2);
  if (p.clustered) busy = 1u << (32 - __clz(busy - 1));
  if (work.split >= busy) return sm80::AwaitCopies<0>();
  sm80::AwaitCopies<kStages>();
  heads.Transform();

  // The rows past the group's end repeat its last head.
  Softmax<T, kDim> softmax(
      work.lane, SharedAddress(p.layout.heads),
      Ring<kDim>::Tile::Offset(min(work.lane % 16, work.rows - 1), work.lane / 16));
#pragma unroll 1
  for (uint32_t tile = work.first_tile, stage = 0; tile < span.tiles(); tile += work.tile_step) {
    sm80::AwaitCopies<kStages - 1>();
    __syncwarp();
    if (op.k && tile + 1 == span.tiles()) {
      ring.Append(stage, span,
                  [&](int i, uint32_t chunk) { return heads.Offset(work.rows + i, chunk); });
    }
    const uint32_t ahead = tile + kStages * work.tile_step;
    char* const row = ring.NextRow(stage, span, ahead);
    softmax.Attend(SharedAddress(ring.Offset(stage)), exist & 0xffff, op.scale_log2);
    __syncwarp();
    const uint64_t added = ring.Fill(stage, span, ahead, row);
    exist = exist >> 16 | added << 16 * (kStages - 1);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  if (has_sinks) {
#pragma unroll
    for (int row = 0; row < 2; ++row) softmax.AddSink(row, FirstMass(op, true, sinks[row]));
  }
  softmax.Store(ring.Offset(0), work.rows);
  Finish<T, kDim>(p, work, busy);
}

template <class T, int kDim>
void LaunchWith(const Operands& op, const Schedule& schedule, Stream stream) {
  int device;
  CheckCuda(cudaGetDevice(&device), "find the current device");
  static std::atomic<uint64_t> allows_large_clusters;
  if (schedule.clustered && schedule.splits > 8 && !(allows_large_clusters >> device & 1)) {
    CheckCuda(cudaFuncSetAttribute(Mma<T, kDim>, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
              "allow a large cluster");
    allows_large_clusters |= uint64_t{1} << device;
  }
  const MmaLayout layout(op.dim, op.group.value(), schedule);
  const uint32_t row_blocks = CeilDiv(op.group.value(), MmaLayout::kMaxRows);
  const MmaParams p{
      .splits = Divisor(schedule.splits),
      .row_blocks = Divisor(row_blocks),
      .kv_heads = Divisor(op.kv_heads),
      .warps_log2 = std::countr_zero(unsigned(schedule.warps)),
      .clustered = schedule.clustered,
      .layout = layout,
      .op = op,
  };
  Launch<Mma<T, kDim>>({.grid = op.batch * op.kv_heads * row_blocks * schedule.splits,
                        .threads = 32 * schedule.warps,
                        .shared_bytes = layout.bytes,
                        .cluster = schedule.clustered ? schedule.splits : 1},
                       p, stream);
}

}  // namespace

void LaunchMma(const Operands& op, const Schedule& schedule, Stream stream) {
  const auto launch = [&]<class T>(T) {
    const int dim = MmaLayout::PaddedDim(op.dim);
    (dim == 64    ? LaunchWith<T, 64>
     : dim == 128 ? LaunchWith<T, 128>
                  : LaunchWith<T, 256>)(op, schedule, stream);
  };
  op.q.dtype == DType::kFloat16 ? launch(__half{}) : launch(__nv_bfloat16{});
}

}  // namespace warpkiln::decode_attention
