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
#include "kernels/device/latency.cuh"
#include "kernels/matmul/sm90/ring.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/tile_order.cuh"
#include "kernels/matmul/sm90/transposed_store.cuh"
#include "kernels/mx_gemm/sm90/decode.cuh"
#include "kernels/mx_gemm/sm90/shape.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul::mx {

struct Params {
  Layout layout;
  SplitParts spans;
  TileOrder order;
  int end_row, n, k;
  int short_tokens;  // A group's tile of at most so many is loaded through a_maps.last.
  bool store_vectors;
  sm90::CacheHint weights_hint;
  MatrixStack b_scale;
  GlobalScales b_global_scale;
  Epilogue epilogue;
  RowMaps a_maps, b_maps;
};

template <Shape kShape, MxFormat kFormat>
class Block {
 public:
  __device__ Block(const Params& params, char* shared)
      : p_(params), layout_(params.layout), shared_(shared) {}

  __device__ void InitBarriers() const {
    if (threadIdx.x < layout_.stages) {
      Stages().Init(threadIdx.x, 1, layout_.team_warps);
    } else if (threadIdx.x == layout_.stages) {
      ClusterSum().InitBarrier(layout_.output_warps());
    }
    sm90::PublishBarriers(layout_.splits > 1);
  }

  // One thread.
  __device__ void Load() const {
    Ring ring = Stages();
    ForEachTile([&](RowTile tile, int first_col) {
      const int tokens = kShortTokens && tile.end_row - tile.row <= p_.short_tokens
                             ? kShortTokens
                             : RowsInside(tile.row, layout_.token_rows, p_.end_row);
      const int rows = RowsInside(first_col, layout_.weight_rows, p_.n);
      const CUtensorMap& a_map = p_.a_maps.For(tokens, layout_.token_rows);
      const CUtensorMap& b_map = p_.b_maps.For(rows, layout_.weight_rows);
#pragma unroll 1
      for (int k = first_k(), end = end_k(); k < end; k += kDepth, ring.Advance()) {
        sm90::Barrier& full = ring.full();
        char* stage = shared_ + ring.stage() * layout_.stage_bytes;
        ring.AwaitEmpty();
        full.arrive_and_expect_tx(rows * kRowBytes + layout_.planes * tokens * kDepth * 2);
        LoadRows(b_map, p_.epilogue.order.is_paired(), false, tile.expert, first_col,
                 k / ValuesPerByte(kFormat), stage + layout_.weights_offset, full, p_.weights_hint);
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
    const int team = kShape.streams() ? consumer / layout_.team_warps : 0;
    const int warp = consumer - team * layout_.team_warps;
    Ring ring = Stages(team);
    ForEachTile([&](RowTile tile, int first_col) {
      const OutputPatch patch{tile.row, tile.end_row, first_col + warp * sm90::kWarpRows,
                              min(first_col + layout_.weight_rows, p_.n)};
      const RowOrder& order = p_.epilogue.order;
      Scales scales(p_.b_scale[tile.expert], {order[patch.ThreadCol(0)], order[patch.ThreadCol(1)]},
                    p_.k);
      scales.Fetch(first_k() + team * kSpan);
      const TransposedStore store(p_.epilogue, tile.expert, patch);
      Sum sum = {};
      const auto global_scales = [&]() -> float2 {
        return {p_.b_global_scale.At(tile.expert, order[patch.ThreadCol(0)]),
                p_.b_global_scale.At(tile.expert, order[patch.ThreadCol(1)])};
      };
      // Long tiles can wait for these, and have no registers to spare.
      constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4, kEarly = kShape.streams();
      float2 factors = kIsNvfp4 && kEarly ? global_scales() : float2{};

      if (layout_.planes > 1) {
        Multiply<2>(team, warp, scales, ring, sum);
      } else if (tile.end_row - tile.row > kShortTokens || !kShortTokens) {
        Multiply<1>(team, warp, scales, ring, sum);
      } else if constexpr (kShortTokens > 0) {
        Multiply<1>(team, warp, scales, ring, reinterpret_cast<float (&)[kShortTokens / 2]>(sum));
      }

      if constexpr (kIsNvfp4) {
        if (!kEarly) factors = global_scales();
#pragma unroll
        for (int i = 0; i < kTokens / 2; ++i)
          sum[i] *= kNvfp4SumLift * (i / 2 % 2 ? factors.y : factors.x);
        sm90::PinRegisters(sum);
      }
      if (teams() > 1) AddTeams(team, warp, sum);
      if (team > 0 || warp >= layout_.output_warps() || !ClusterSum().Reduce(warp, sum)) return;
      constexpr int kAtOnce = kTokens % 128 == 0 ? kTokens / 8 : kTokens >= 64 ? 8 : 4;
      store.Take<kAtOnce>(sum, blockIdx.z, p_.store_vectors);
    });
  }

 private:
  static constexpr int kTokens = kShape.tokens, kShortTokens = kShape.short_tokens();
  static constexpr int kDepth = kShape.depth(kFormat), kSpan = kShape.span(kFormat);
  static constexpr int kRowBytes = kDepth / ValuesPerByte(kFormat);
  static constexpr int kChunkBytes = kTokens * kChunk * 2, kPlaneBytes = kTokens * kDepth * 2;
  static constexpr int kBatch = kShape.batch();
  using Sum = float[kTokens / 2];
  using Scales = ScaleReader<kFormat, kSpan / kMxBlockSize>;

  __device__ int first_k() const { return p_.spans.first() * kSpan; }
  __device__ int end_k() const { return first_k() + p_.spans.count() * kSpan; }
  __device__ int teams() const { return kShape.streams() ? layout_.teams : 1; }
  __device__ Ring Stages(int first = 0) const {
    return {shared_ + layout_.barriers_offset, layout_.stages, first};
  }
  __device__ SplitSum<kTokens / 2> ClusterSum() const {
    return {layout_.splits, p_.spans.rank(), shared_ + layout_.inbox_offset,
            Stages()[layout_.stages].full};
  }

  // Awaits the previous kernel, then calls body(row tile, first column) for this block's tiles.
  template <class Body>
  __device__ void ForEachTile(Body body) const {
    if (p_.order.rows.list) AwaitPreviousKernel();
    p_.order.ForEachTile([&](RowTile tile, int strip) {
      AwaitPreviousKernel();
      body(tile, strip * layout_.weight_rows);
    });
  }

  __device__ void Release(int stage) const {
    if (sm90::LaneIndex() == 0) Stages()[stage].empty.arrive();
  }

  // Adds the team's share of one tile's product to `sum`.
  template <int kPlanes, int kSums>
  __device__ void Multiply(int team, int warp, Scales& scales, Ring& ring,
                           float (&sum)[kSums]) const {
    // A streaming block has few stages to spare, so it waits to free each one at once.
    constexpr bool kDrains = kShape.streams();
    const int row = min(warp, layout_.output_warps() - 1) * sm90::kWarpRows + sm90::LaneIndex() / 4;
    const int row_offset = layout_.weights_offset + sm90::Swizzle<kRowBytes>(row * kRowBytes);
    int held = -1;  // The stage that the product in flight still reads.
    // Every team has a span. Any other way out of the loop makes ptxas wait for each product.
    int span = first_k() + team * kSpan;
    const int end = end_k();
#pragma unroll 1
    do {
      span += teams() * kSpan;
      scales.Advance();
      scales.Fetch(span);
#pragma unroll
      for (int first = 0; first < kSpan; first += kDepth) {
        const int stage = ring.stage() * layout_.stage_bytes;
        // Another team had this stage a lap ago. Until it is done, `full` may be two phases behind.
        if (teams() > 1) ring.AwaitEmpty();
        ring.AwaitFull();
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
          Release(ring.stage());
        }
        held = ring.stage();
        ring.Advance(teams());
      }
    } while (span < end);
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

  const Params& p_;
  const Layout& layout_;
  char* shared_;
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
  const ParameterFetch fetch(params);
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
  const Layout layout(kShape, op, schedule);
  // With few rows an expert no later tile wants the weights, and L2 is better left to the tokens.
  // But it would drop lines too soon that several stages share, as ragged rows and tall tiles do.
  const bool reads_once = std::min(op.m / std::max(op.experts, 1), op.max_group_rows) <= 128 &&
                          op.b.first.RowsAlignedTo(128) && (kShape.streams() || !op.experts);
  const TmaBox b_box{layout.weight_rows, kShape.depth(kFormat) / kPacking, true};
  const bool has_short = op.row_tiles.list && layout.token_rows > kShape.short_tokens();
  Params params{
      .layout = layout,
      .spans = {CeilDiv(op.k, kShape.span(kFormat)), schedule},
      .order = {op.row_tiles, CeilDiv(op.n, layout.weight_rows), 1, kShape.tokens},
      .end_row = op.experts ? INT_MAX : op.m,
      .n = op.n,
      .k = op.k,
      .short_tokens = has_short ? kShape.short_tokens() : 0,
      .store_vectors = TakesTransposedVectors(op),
      .weights_hint = reads_once ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL,
      .b_scale = op.b_scale,
      .b_global_scale = op.b_global_scale,
      .epilogue = op.epilogue,
      .a_maps = {op.a, op.m, op.k, {layout.token_rows, kChunk, true}, !op.experts},
      .b_maps = {op.b, op.n, op.k / kPacking, b_box, true, op.epilogue.order},
  };
  if (params.short_tokens) {
    params.a_maps.last = MapRows(op.a, op.m, op.k, {params.short_tokens, kChunk, true});
  }
  const Grid grid(schedule.blocks / schedule.parts, 1, schedule.parts);
  const int threads = 32 * layout.consumer_warps() + kShape.producer_threads();
  Launch<HopperKernel<kShape.tokens, kShape.warpgroups, kShape.blocks_per_sm, kShape.max_threads(),
                      kFormat>>({grid, threads, layout.shared_bytes, layout.splits}, params,
                                stream);
}

template <MxFormat kFormat, size_t... kIndex>
void LaunchShapes(std::index_sequence<kIndex...>, const Operands& op, const Schedule& schedule,
                  Stream stream) {
  ((kShapes[kIndex].tokens == schedule.tile_rows
        ? LaunchFormat<kShapes[kIndex], kFormat>(op, schedule, stream)
        : void()),
   ...);
}

template <MxFormat kFormat>
void LaunchHopper(const Operands& op, const Schedule& schedule, Stream stream) {
  LaunchShapes<kFormat>(std::make_index_sequence<std::size(kShapes)>{}, op, schedule, stream);
}

}  // namespace warpkiln::matmul::mx
