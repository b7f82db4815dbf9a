// The Microscaling GEMM for Hopper, which has no instruction for it.
//
// The operands swap places: weights fill wgmma's 64 rows, from registers, and tokens are its
// columns. One thread loads both by TMA into a ring of stages, the weights still packed. Each
// consumer warpgroup decodes 64 rows of them while its previous product runs.
//
// With many tiles, blocks are persistent and the ring runs on from one tile to the next. With few,
// a block takes one tile and K is shared out: between the blocks of a cluster, and within a block
// between teams of warpgroups, which take the stages in turn. Partial sums are added in a fixed
// order.
#pragma once

#include "cutlass/arch/reg_reconfig.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/transposed_store.cuh"
#include "kernels/mx_gemm/sm90/decode.cuh"
#include "kernels/mx_gemm/sm90/shape.h"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::mx_gemm {

struct Params {
  RowMaps a_maps, b_maps;
  Operands op;
  Layout layout;
  int strips;  // Tiles along N.
  bool store_vectors;
  sm90::CacheHint weights_hint;
};

template <Shape kShape, MxFormat kFormat>
class Block {
 public:
  __device__ Block(const Params& params, char* shared)
      : p_(params),
        layout_(params.layout),
        shared_(shared),
        rank_(cute::block_rank_in_cluster()),
        first_k_(StartOfSplit(rank_)),
        end_k_(StartOfSplit(rank_ + 1)) {}

  __device__ void InitBarriers() const {
    if (threadIdx.x < layout_.stages) {
      BarriersOf(threadIdx.x).full.init(1);
      BarriersOf(threadIdx.x).empty.init(layout_.team_warps);
    } else if (threadIdx.x == layout_.stages) {
      ClusterSum().InitBarrier(layout_.output_warps());
    }
    sm90::PublishBarriers(layout_.splits > 1);
  }

  // One thread.
  __device__ void Load() const {
    sm90::RingPosition ring;
    ForEachTile([&](RowTile tile, int first_col) {
      const Problem& problem = p_.op.problem;
      const int tokens =
          RowsInside(tile.row, layout_.token_rows, problem.experts ? INT_MAX : problem.m);
      const int rows = RowsInside(first_col, layout_.weight_rows, problem.n);
      const CUtensorMap& a_map = p_.a_maps.For(tokens, layout_.token_rows);
      const CUtensorMap& b_map = p_.b_maps.For(rows, layout_.weight_rows);
#pragma unroll 1
      for (int k = first_k_; k < end_k_; k += kDepth, ring.Advance(layout_.stages)) {
        auto& [full, empty] = BarriersOf(ring.stage);
        char* stage = shared_ + ring.stage * layout_.stage_bytes;
        empty.wait(ring.phase ^ 1);
        full.arrive_and_expect_tx(rows * kRowBytes + layout_.planes * tokens * kDepth * 2);
        sm90::LoadBox(b_map, tile.expert, first_col, k / ValuesPerByte(kFormat),
                      stage + layout_.weights_offset, full, p_.weights_hint);
#pragma unroll 1
        for (int plane = 0; plane < layout_.planes; ++plane, stage += kPlaneBytes) {
#pragma unroll
          for (int chunk = 0; chunk < kDepth / kChunk; ++chunk) {
            sm90::LoadBox(a_map, plane, tile.row, k + chunk * kChunk, stage + chunk * kChunkBytes,
                          full, sm90::CacheHint::EVICT_NORMAL);
          }
        }
      }
    });
  }

  // Each consumer warp. Rows past the tile's ends give garbage that is never stored.
  __device__ void Consume(int consumer) const {
    const Operands& op = p_.op;
    const int team = kShape.streams() ? consumer / layout_.team_warps : 0;
    const int warp = consumer - team * layout_.team_warps;
    sm90::RingPosition ring{team};
    ForEachTile([&](RowTile tile, int first_col) {
      const OutputPatch patch{tile.row, tile.end_row, first_col + warp * sm90::kWarpRows,
                              min(first_col + layout_.weight_rows, op.problem.n)};
      const int cols[] = {min(patch.col + sm90::LaneIndex() / 4, patch.end_col - 1),
                          min(patch.col + sm90::LaneIndex() / 4 + 8, patch.end_col - 1)};
      Scales scales(op.b_scale[tile.expert], cols, op.problem.k);
      scales.Fetch(first_k_ + team * kSpan);
      float bias[2] = {};
      if (op.bias.data) {
        for (int i : {0, 1}) {
          bias[i] = LoadFloat(op.bias.data, op.bias.dtype, op.bias.Offset(tile.expert, cols[i]));
        }
      }
      Sum sum = {};

      layout_.planes == 1 ? Multiply<1>(team, warp, scales, ring, sum)
                          : Multiply<2>(team, warp, scales, ring, sum);

      if (teams() > 1) AddTeams(team, warp, sum);
      if (team > 0 || warp >= layout_.output_warps() || !ClusterSum().Reduce(warp, sum)) return;
      // Last, since the tensor cores would cut every product short to line it up with a large one.
      if (op.bias.data) {
#pragma unroll
        for (int i = 0; i < kTokens / 2; ++i) sum[i] += bias[i / 2 % 2];
      }
      if (op.acc.data) AddAcc(patch, sum);
      StoreTransposed(sum, op.out, patch, p_.store_vectors);
    });
  }

 private:
  static constexpr int kTokens = kShape.tokens;
  static constexpr int kDepth = kShape.depth(kFormat), kSpan = kShape.span(kFormat);
  static constexpr int kRowBytes = kDepth / ValuesPerByte(kFormat);
  static constexpr int kChunkBytes = kTokens * kChunk * 2, kPlaneBytes = kTokens * kDepth * 2;
  static constexpr int kBatch = kShape.batch();
  using Sum = float[kTokens / 2];
  using Scales = ScaleReader<kFormat, kSpan / kMxBlockSize>;

  __device__ int teams() const { return kShape.streams() ? layout_.teams : 1; }
  __device__ int StartOfSplit(uint32_t rank) const {
    return CeilDiv(uint32_t(p_.op.problem.k), kSpan) * rank / layout_.splits * kSpan;
  }
  __device__ sm90::StageBarriers& BarriersOf(int stage) const {
    return reinterpret_cast<sm90::StageBarriers*>(shared_ + layout_.barriers_offset)[stage];
  }
  __device__ SplitSum<kTokens / 2> ClusterSum() const {
    return {layout_.splits, rank_, shared_ + layout_.inbox_offset, BarriersOf(layout_.stages).full};
  }

  // Awaits the previous kernel, then calls body(row tile, first column) for this block's tiles.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    const uint32_t step = gridDim.x / layout_.splits, strips = p_.strips;
    uint32_t index = blockIdx.x / layout_.splits;
    uint32_t row_tile = index / strips;
    AwaitPreviousKernel();
    const uint32_t row_tiles = p_.op.row_tiles.count();
    for (; row_tile < row_tiles; index += step, row_tile = index / strips) {
      body(p_.op.row_tiles[row_tile], (index - row_tile * strips) * layout_.weight_rows);
    }
  }

  __device__ void Release(int stage) const {
    if (sm90::LaneIndex() == 0) BarriersOf(stage).empty.arrive();
  }

  // Adds the team's share of one tile's product to `sum`.
  template <int kPlanes>
  __device__ void Multiply(int team, int warp, Scales& scales, sm90::RingPosition& ring,
                           Sum& sum) const {
    // A streaming block has few stages to spare, so it waits to free each one at once.
    constexpr bool kDrains = kShape.streams();
    const int row = min(warp, layout_.output_warps() - 1) * sm90::kWarpRows + sm90::LaneIndex() / 4;
    const int row_offset = layout_.weights_offset + sm90::Swizzle<kRowBytes>(row * kRowBytes);
    int held = -1;  // The stage that the product in flight still reads.
    // Every team has a span. Any other way out of the loop makes ptxas wait for each product.
    int span = first_k_ + team * kSpan;
#pragma unroll 1
    do {
      span += teams() * kSpan;
      scales.Advance();
      scales.Fetch(span);
#pragma unroll
      for (int first = 0; first < kSpan; first += kDepth) {
        const int stage = ring.stage * layout_.stage_bytes;
        // Another team had this stage a lap ago. Until it is done, `full` may be two phases behind.
        if (teams() > 1) BarriersOf(ring.stage).empty.wait(ring.phase ^ 1);
        BarriersOf(ring.stage).full.wait(ring.phase);
#pragma unroll
        for (int k = 0; k < kDepth; k += kBatch) {
          sm90::Fragment weights[kBatch / 16];
          Decode<kFormat, kRowBytes>(shared_, stage + row_offset, k / kMxBlockSize, scales,
                                     (first + k) / kMxBlockSize, weights);
          const auto tokens =
              sm90::TileDescriptor(shared_) + stage + (k / kChunk * kChunkBytes + k % kChunk * 2);
          sm90::StartBf16Product<kPlanes>(weights, tokens, kPlaneBytes, sum);
          sm90::AwaitProduct<1>(sum);
          if (!kDrains && k == 0 && held >= 0) Release(held);
        }
        if constexpr (kDrains) {
          sm90::AwaitProduct(sum);
          Release(ring.stage);
        }
        held = ring.stage;
        if ((ring.stage += teams()) >= layout_.stages)
          ring.stage -= layout_.stages, ring.phase ^= 1;
      }
    } while (span < end_k_);
    if constexpr (!kDrains) {
      sm90::AwaitProduct(sum);
      Release(held);
    }
  }

  // Team 0 ends up with the sum of all. The block has no further tile, so the stages can carry it.
  __device__ void AddTeams(int team, int warp, Sum& sum) const {
    constexpr int kSlot = 32 * kTokens / 8;  // One warp's sums, in float4s.
    const auto sync = [&] { cutlass::arch::NamedBarrier::sync(32 * layout_.consumer_warps(), 0); };
    const auto slot = [&](int sender) {
      return reinterpret_cast<float4*>(shared_ + sender * layout_.stage_bytes) + warp * kSlot +
             sm90::LaneIndex();
    };
    const bool has_rows = warp < layout_.output_warps();
    sync();
    if (team > 0 && has_rows) {
#pragma unroll
      for (int i = 0; i < kTokens / 2; i += 4) {
        slot(team)[8 * i] = {sum[i], sum[i + 1], sum[i + 2], sum[i + 3]};
      }
    }
    sync();
    for (int sender = 1; team == 0 && has_rows && sender < teams(); ++sender) {
#pragma unroll
      for (int i = 0; i < kTokens / 2; i += 4) {
        const float4 part = slot(sender)[8 * i];
        sum[i] += part.x, sum[i + 1] += part.y, sum[i + 2] += part.z, sum[i + 3] += part.w;
      }
    }
  }

  __device__ void AddAcc(OutputPatch patch, Sum& sum) const {
    const Matrix& acc = p_.op.acc;
    const int first_row = patch.row + sm90::LaneIndex() % 4 * 2;
    const int first_col = patch.col + sm90::LaneIndex() / 4;
    WithFloatType(acc.dtype, [&]<class T>(T) {
      const T* first = static_cast<const T*>(acc.data) + acc.Offset(first_row, first_col);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        const int row = i / 4 * 8 + i % 2, col = i / 2 % 2 * 8;
        if (first_row + row < patch.end_row && first_col + col < patch.end_col) {
          sum[i] += float(first[acc.Offset(row, col)]);
        }
      }
    });
  }

  const Params& p_;
  const Layout& layout_;
  char* shared_;
  int rank_;
  int first_k_, end_k_;
};

// nvcc cannot take a struct as a kernel's template argument, so the shape comes in pieces.
template <int kTokens, int kWarpgroups, int kBlocksPerSm, int kMaxThreads, MxFormat kFormat>
__global__ __launch_bounds__(kMaxThreads,
                             kBlocksPerSm) void HopperKernel(const
                                                             __grid_constant__ Params params) {
  constexpr Shape kShape{kTokens, kWarpgroups, kBlocksPerSm};
  extern __shared__ __align__(1024) char shared[];
  if (threadIdx.x == 32) {
    params.b_maps.Prefetch();
    params.a_maps.Prefetch();
  }
  const Block<kShape, kFormat> block(params, shared);
  block.InitBarriers();
  const int warp = sm90::WarpIndex(), producer = warp - params.layout.consumer_warps();
  if (producer >= 0) {
    if constexpr (kShape.trades_registers()) {
      cutlass::arch::warpgroup_reg_dealloc<Shape::kProducerRegisters>();
    }
    if (producer == 0 && cute::elect_one_sync()) block.Load();
  } else {
    if constexpr (kShape.trades_registers()) {
      cutlass::arch::warpgroup_reg_alloc<kShape.consumer_registers()>();
    }
    block.Consume(warp);
  }
}

template <Shape kShape, MxFormat kFormat>
void LaunchFormat(const Operands& op, const Schedule& schedule, Stream stream) {
  constexpr int kPacking = ValuesPerByte(kFormat);
  const Problem& problem = op.problem;
  const Layout layout(kShape, problem, schedule);
  // With few rows an expert no later tile wants the weights, and L2 is better left to the tokens.
  const bool reads_once = problem.m / std::max(problem.experts, 1) <= 128;
  const Params params{
      .a_maps = {op.a, problem.m, problem.k, {layout.token_rows, kChunk, true}, !problem.experts},
      .b_maps = {op.b,
                 problem.n,
                 problem.k / kPacking,
                 {layout.weight_rows, kShape.depth(kFormat) / kPacking, true}},
      .op = op,
      .layout = layout,
      .strips = CeilDiv(problem.n, layout.weight_rows),
      .store_vectors = TakesTransposedVectors(op.out, problem.n),
      .weights_hint = reads_once ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL,
  };
  const int threads = 32 * layout.consumer_warps() + kShape.producer_threads();
  Launch<HopperKernel<kShape.tokens, kShape.warpgroups, kShape.blocks_per_sm, kShape.max_threads(),
                      kFormat>>(
      {unsigned(schedule.blocks), threads, layout.shared_bytes, layout.splits}, params, stream);
}

template <Shape kShape>
void LaunchHopper(const Operands& op, const Schedule& schedule, Stream stream) {
  switch (op.problem.format) {
    case MxFormat::kE2M1:
      return LaunchFormat<kShape, MxFormat::kE2M1>(op, schedule, stream);
    case MxFormat::kE4M3:
      return LaunchFormat<kShape, MxFormat::kE4M3>(op, schedule, stream);
    case MxFormat::kE5M2:
      return LaunchFormat<kShape, MxFormat::kE5M2>(op, schedule, stream);
  }
}

template <Shape kShape>
Variant HopperVariant() {
  return {
      .name = Concat("sm90_", kShape.tokens, "x", 64 * kShape.warpgroups),
      .refusal = HopperRefusal,
      .schedules =
          [](const Problem& problem, const DeviceFacts& device) {
            return HopperSchedules(kShape, problem, device);
          },
      .launch = LaunchHopper<kShape>,
  };
}

}  // namespace warpkiln::mx_gemm
