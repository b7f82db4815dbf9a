// What both Hopper kernels are made of: a ring of stages, which one thread fills with a and another
// with b, and the loop that multiplies them. A stage has its rows of a first.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/gemm/sm90/shapes.h"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/weight_prefetch.cuh"

namespace warpkiln::gemm::hopper {

class Ring {
 public:
  __device__ Ring(char* first_stage, char* barriers, int stages, int stage_bytes, int cluster)
      : first_stage_(first_stage),
        barriers_(reinterpret_cast<sm90::StageBarriers*>(barriers)),
        stages_(stages),
        stage_bytes_(stage_bytes),
        cluster_(cluster) {}

  // All threads, before PublishBarriers. A stage is free once the whole cluster has used it.
  __device__ void InitBarriers(int consumer_warps) const {
    if (threadIdx.x >= stages_) return;
    barriers_[threadIdx.x].full.init(2);
    barriers_[threadIdx.x].empty.init(consumer_warps * cluster_);
  }

  __device__ int stage() const { return position_.stage; }
  __device__ int offset() const { return stage() * stage_bytes_; }
  __device__ char* first_stage() const { return first_stage_; }
  __device__ char* memory() const { return first_stage_ + offset(); }
  __device__ sm90::Barrier& full() const { return barriers_[stage()].full; }

  __device__ void AwaitEmpty() const { barriers_[stage()].empty.wait(position_.phase ^ 1); }
  __device__ void AwaitFull() const { full().wait(position_.phase); }
  __device__ void Advance() { position_.Advance(stages_); }

  // Each consumer warp.
  __device__ void Release(int stage) const {
    const uint32_t lane = sm90::LaneIndex();
    if (cluster_ > 1) {
      barriers_[stage].empty.arrive(lane, lane < cluster_);
    } else if (lane == 0) {
      barriers_[stage].empty.arrive();
    }
  }

 private:
  char* first_stage_;
  sm90::StageBarriers* barriers_;
  int stages_, stage_bytes_, cluster_;
  sm90::RingPosition position_;
};

// How one operand's part of a stage is loaded.
struct Feed {
  // `extent` rows of a, or columns of the output. Each of `sharers` blocks loads a part for all.
  Feed(const MatrixStack& stack, bool is_kn, int size, int k, int extent, int sharers, int offset,
       bool is_read_once)
      : maps(is_kn ? RowMaps(stack, k, size, {kStep / sharers, kBoxCols, true}, false)
                   : RowMaps(stack, size, k, {extent / sharers, kStep, true})),
        hint(is_read_once ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL),
        offset(offset),
        rows(WeightBytes(extent, is_kn) / kRowBytes),
        box_rows((is_kn ? kStep : extent) / sharers),
        end(is_kn ? INT_MAX : size),
        boxes(is_kn ? CeilDiv(extent, kBoxCols) : 1),
        is_shared(sharers > 1),
        is_kn(is_kn) {}

  // One thread. Fills the ring's next `steps` stages from row or column `first`, and from `k` on.
  __device__ void Load(Ring& ring, int layer, int first, int k, int steps) const {
    const int skip = is_shared ? blockIdx.x % 2 * box_rows : 0;
    const int bytes = RowsInside(first, rows, end) * kRowBytes;
    const int own_rows = RowsInside(first + skip, box_rows, end), own_boxes = own_rows ? boxes : 0;
    const CUtensorMap& map = maps.For(own_rows, box_rows);
#pragma unroll 1
    for (; steps > 0; --steps, k += kStep, ring.Advance()) {
      const int row = (is_kn ? k : first) + skip;
      int col = is_kn ? first : k;
      char* to = ring.memory() + offset + skip * kRowBytes;
      ring.AwaitEmpty();
      ring.full().arrive_and_expect_tx(bytes);
#pragma unroll 1
      for (int box = 0; box < own_boxes; ++box, col += kBoxCols, to += kBoxCols * kRowBytes) {
        is_shared ? sm90::MulticastBox(map, layer, row, col, to, ring.full(), 0b11, hint)
                  : sm90::LoadBox(map, layer, row, col, to, ring.full(), hint);
      }
    }
  }

  RowMaps maps;
  sm90::CacheHint hint;
  int offset;
  int rows, box_rows;  // Of shared memory: in a stage, and in a box.
  int end, boxes;
  bool is_shared, is_kn;
};

// The first tiles take `cols` columns of the output.
inline WeightPrefetch PrefetchOf(const Operands& op, int cols, int splits, int blocks) {
  if (op.b_is_kn || op.batch > 1) return {};
  return {op.b.first, std::min(cols, op.n), int64_t{2} * op.k, splits, blocks};
}

using Major = cute::SM90::GMMA::Major;

template <class T, int kCols, Major kLeft, Major kRight>
struct Atom;

#define WARPKILN_ATOMS(N)                                                   \
  template <Major kLeft, Major kRight>                                      \
  struct Atom<__nv_bfloat16, N, kLeft, kRight>                              \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32BF16BF16_SS<kLeft, kRight> {}; \
  template <Major kLeft, Major kRight>                                      \
  struct Atom<__half, N, kLeft, kRight>                                     \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32F16F16_SS<kLeft, kRight> {};
WARPKILN_ATOMS(16)
WARPKILN_ATOMS(32)
WARPKILN_ATOMS(64)
WARPKILN_ATOMS(96)
WARPKILN_ATOMS(128)
WARPKILN_ATOMS(144)
WARPKILN_ATOMS(176)
WARPKILN_ATOMS(192)
WARPKILN_ATOMS(240)
WARPKILN_ATOMS(256)
#undef WARPKILN_ATOMS

// The descriptor of an operand's 16 values of K that start at `k`.
template <Major kMajor>
__device__ __forceinline__ uint64_t Describe(sm90::TileDescriptor tile, int k) {
  constexpr uint64_t kBoxStride = uint64_t{kBoxCols * kRowBytes / 16} << 16;
  return kMajor == Major::K ? (tile + 2 * k).bits() : (tile + k * kRowBytes).bits() | kBoxStride;
}

// sum = left * right^T over the ring's next `steps` stages, where the descriptors are those of the
// first stage. kOverlaps starts each product before the last has ended, and so frees stages later.
template <class T, Major kLeft, Major kRight, bool kOverlaps, int N, class Meanwhile>
__device__ __forceinline__ void MultiplyAs(Ring& ring, sm90::TileDescriptor left,
                                           sm90::TileDescriptor right, int steps, float (&sum)[N],
                                           Meanwhile meanwhile) {
  using cute::SM90::GMMA::ScaleOut;
  int previous = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.Advance()) {
    ring.AwaitFull();
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kStep; k += 16) {
      [&]<int... I>(std::integer_sequence<int, I...>) {
        Atom<T, 2 * N, kLeft, kRight>::fma(Describe<kLeft>(left + ring.offset(), k),
                                           Describe<kRight>(right + ring.offset(), k), sum[I]...,
                                           k || step ? ScaleOut::One : ScaleOut::Zero);
      }(std::make_integer_sequence<int, N>{});
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<kOverlaps>();
    if (!kOverlaps || step) ring.Release(kOverlaps ? previous : ring.stage());
    previous = ring.stage();
    meanwhile();
  }
  sm90::AwaitProduct(sum);
  if (kOverlaps) ring.Release(previous);
}

// The dtype and the direction of b are immediates of wgmma, so one kernel holds the four loops.
// If kSwapped, b fills the product's 64 rows and a its columns.
template <bool kSwapped, int N, class Meanwhile>
__device__ __forceinline__ void Multiply(const Operands& op, Ring& ring, sm90::TileDescriptor a,
                                         sm90::TileDescriptor b, int steps, float (&sum)[N],
                                         Meanwhile meanwhile) {
  const auto run = [&]<class T, Major kB>() {
    if constexpr (kSwapped) {
      MultiplyAs<T, kB, Major::K, false>(ring, b, a, steps, sum, meanwhile);
    } else {
      MultiplyAs<T, Major::K, kB, true>(ring, a, b, steps, sum, meanwhile);
    }
  };
  __builtin_assume(steps > 0);
  if (op.a.first.dtype == DType::kBFloat16) {
    op.b_is_kn ? run.template operator()<__nv_bfloat16, Major::MN>()
               : run.template operator()<__nv_bfloat16, Major::K>();
  } else {
    op.b_is_kn ? run.template operator()<__half, Major::MN>()
               : run.template operator()<__half, Major::K>();
  }
}

}  // namespace warpkiln::gemm::hopper
