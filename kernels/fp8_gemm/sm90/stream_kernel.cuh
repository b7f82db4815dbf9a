// The FP8 GEMM for small M, whose time is that of reading the weights once.
//
// The operands swap places: weights fill wgmma's 64 rows, and tokens are its few columns. A block
// streams one strip of weight rows, as tall as the planner needs to occupy every SM. A cluster may
// split K too; its blocks then send each other partial sums, which are added in a fixed order.
// 16-bit activations are quantised between TMA and wgmma, by warps of their own.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/fp8_gemm/sm90/stream_scales.cuh"
#include "kernels/fp8_gemm/sm90/stream_shape.h"
#include "kernels/matmul/sm90/ring.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/scaled_stage.cuh"
#include "kernels/matmul/sm90/split_k.cuh"
#include "kernels/matmul/sm90/transposed_store.cuh"
#include "kernels/matmul/sm90/weight_prefetch.cuh"
#include "kernels/quantize/fp8_block.cuh"

namespace warpkiln::matmul::fp8 {

struct StreamParams {
  StreamLayout layout;
  SplitParts k_parts;
  bool store_vectors;
  bool loads_early;  // The first weights, before the previous kernel has ended.
  bool a_is_bfloat16;
  int m, n;
  int b_scale_shift;
  WeightPrefetch prefetch;
  Matrix a_scale, b_scale;
  Epilogue epilogue;
};

struct StreamArguments {
  StreamParams params;
  CUtensorMap a_map, b_map;
};

template <StreamShape kShape>
class StreamBlock {
 public:
  __device__ StreamBlock(const StreamArguments& arguments, char* shared)
      : p_(arguments.params),
        a_map_(arguments.a_map),
        b_map_(arguments.b_map),
        layout_(p_.layout),
        shared_(shared),
        rank_(p_.k_parts.rank()),
        first_row_(sm90::ClusterIndex() * layout_.weight_rows),
        end_row_(min(first_row_ + layout_.weight_rows, p_.n)),
        first_token_(blockIdx.y * kTokens),
        first_block_(p_.k_parts.first()),
        end_block_(first_block_ + p_.k_parts.count()) {}

  __device__ void InitBarriers() const {
    if (threadIdx.x < layout_.stages) {
      // The tile loader arrives once, and every other warp with all its lanes.
      Stages().Init(threadIdx.x, 1 + 32 * (1 + layout_.quantizer_warps),
                    32 * layout_.consumer_warps);
      if (kShape.quantizes) ControlOf(threadIdx.x).raw_tokens.init(1);
    } else if (threadIdx.x == layout_.stages) {
      Splits().InitBarrier(layout_.output_warps());
    }
    sm90::PublishBarriers(layout_.splits > 1);
  }

  // One thread.
  __device__ void LoadTiles() const {
    int loaded = first_block_;
    if (p_.loads_early) {
#pragma unroll 1
      for (int stage = 0; stage < layout_.stages && loaded < end_block_;
           ++stage, loaded += kDepth) {
        LoadWeights(stage, loaded);
      }
    }
    AwaitPreviousKernel();
    ForEachStage([&](const Ring& ring, int block) {
      if (block >= loaded) {
        ring.AwaitEmpty();
        LoadWeights(ring.stage(), block);
      }
      LoadTokens(ring.stage(), block);
    });
  }

  // One warp, whose lanes share out a stage's blocks of K.
  __device__ void LoadScales() const {
    constexpr int kStep = 32 / kDepth;
    const int d = sm90::LaneIndex() / kStep, first = sm90::LaneIndex() % kStep;
    // Gates and ups that are far apart in b have two of the four scales each.
    const bool halves = p_.epilogue.order.has_halves(), up = halves && first >= 2;
    const int b_row = ScaleRowOf(first_row_ + 8 * up) + first - 2 * up;
    const int b_end = ScaleRowOf(end_row_ - (halves && !up ? 9 : 1)) + 1;
    ScaleCursor<kStep, CeilDiv(kTokens, kStep), kDepth> a(
        p_.a_scale, first_token_ + first, min(first_token_ + kTokens, p_.m), first_block_ + d);
    ScaleCursor<kStep, kMaxStripRows / kStep, kDepth> b(p_.b_scale, b_row, b_end, first_block_ + d);
    AwaitPreviousKernel();
    ForEachStage([&](const Ring& ring, int block) {
      Control& control = ControlOf(ring.stage());
      ring.AwaitEmpty();
      if (block + d < end_block_) {
        b.CopyNext(BScales(control, d) + first);
        if constexpr (!kShape.quantizes) a.CopyNext(control.a_scale[d] + first);
      }
      sm90::ArriveAfterCopies(ring.full(), !a.is_async() || !b.is_async());
    });
  }

  // Each quantiser warp. Eight lanes take the 128 values that share a scale.
  template <class T>
  __device__ void QuantizeTokens(int warp) const {
    const int lane = sm90::LaneIndex();
    AwaitPreviousKernel();
    ForEachStage([&](const Ring& ring, int block) {
      Control& control = ControlOf(ring.stage());
      control.raw_tokens.wait(ring.phase());
      for (int first = 4 * warp; first < layout_.token_rows * kDepth;
           first += 4 * layout_.quantizer_warps) {
        const int token = (first + lane / 8) / kDepth, d = (first + lane / 8) % kDepth;
        const bool active = token < layout_.token_rows && block + d < end_block_;
        const int offset = token * kBlockK + lane % 8 * 16;
        char* tokens = Slice(ring.stage(), d) + layout_.weight_rows * kBlockK;
        Vector<uint32_t, 8> raw{};
        if (active)
          raw = *reinterpret_cast<decltype(raw)*>(tokens + kTokens * kBlockK + 2 * offset);
        const auto values = BitCast<Vector<T, 16>>(raw);
        const Fp8Scale scale(MaxOverLanes<8>(AbsMax(values)));
        if (active) {
          *reinterpret_cast<uint4*>(tokens + sm90::Swizzle<kBlockK>(offset)) =
              BitCast<uint4>(scale.Quantize(values));
          if (lane % 8 == 0) control.a_scale[d][token] = scale.value();
        }
      }
      sm90::FenceForAsyncReads();
      ring.full().arrive();
    });
  }

  // Each consumer warp. Rows past the strip and tokens past M give garbage that is never stored.
  __device__ void Consume(int warp) const {
    const OutputPatch patch{first_token_, p_.m, first_row_ + warp * sm90::kWarpRows, end_row_};
    const int scale_index[] = {ScaleIndexOf(patch.ThreadCol(0)), ScaleIndexOf(patch.ThreadCol(1))};
    const SplitSum<kTokens / 2> splits = Splits();
    if (blockIdx.y == 0) {
      p_.prefetch.Start(first_block_ * kBlockK, warp, layout_.consumer_warps);
    }
    AwaitPreviousKernel();

    const TransposedStore store(p_.epilogue, 0, patch);
    Sum sum = {};
    ForEachStage([&](const Ring& ring, int block) {
      Accumulate(warp, ring, end_block_ - block, scale_index, sum);
    });

    if (warp < layout_.output_warps() && splits.Reduce(warp, sum)) {
      constexpr int kAtOnce = kTokens >= 32 ? 8 : 4;
      store.Take<kAtOnce>(sum, blockIdx.z, p_.store_vectors);
    }
  }

 private:
  static constexpr int kTokens = kShape.tokens, kDepth = kShape.depth;
  using Sum = float[kTokens / 2];

  // Followed by kDepth x b_scales floats.
  struct Control {
    sm90::Barrier raw_tokens;
    alignas(16) float a_scale[kDepth][kTokens];
  };
  static_assert(sizeof(Control) == StreamLayout::kBarrierBytes + 4 * kDepth * kTokens);

  __device__ char* Slice(int stage, int d) const {
    return shared_ + (stage * kDepth + d) * layout_.slice_bytes;
  }
  __device__ Control& ControlOf(int stage) const {
    return *reinterpret_cast<Control*>(shared_ + layout_.control_offset +
                                       stage * layout_.control_bytes);
  }
  __device__ float* BScales(Control& control, int d) const {
    return reinterpret_cast<float*>(&control + 1) + d * layout_.b_scales;
  }
  __device__ Ring Stages() const { return {shared_ + layout_.barriers_offset, layout_.stages}; }
  __device__ int ScaleRowOf(int row) const { return p_.epilogue.order[row] >> p_.b_scale_shift; }
  __device__ int ScaleIndexOf(int row) const {
    const int up = p_.epilogue.order.has_halves() ? row / 8 % 2 : 0;
    return ScaleRowOf(row) - ScaleRowOf(first_row_ + 8 * up) + 2 * up;
  }
  __device__ SplitSum<kTokens / 2> Splits() const {
    return {layout_.splits, rank_, shared_ + layout_.inbox_offset, Stages()[layout_.stages].full};
  }

  // Calls body(ring position, first block of K). The last stage may be partly filled.
  template <class Body>
  __device__ void ForEachStage(Body body) const {
    Ring ring = Stages();
#pragma unroll 1
    for (int block = first_block_; block < end_block_; block += kDepth) {
      body(ring, block);
      ring.Advance();
    }
  }

  __device__ void LoadWeights(int stage, int block) const {
    const int depth = min(kDepth, end_block_ - block);
    const int rows = layout_.weight_rows + (kShape.quantizes ? 0 : layout_.token_rows);
    sm90::Barrier& full = Stages()[stage].full;
    full.arrive_and_expect_tx(depth * rows * kBlockK);
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      if (d < depth)
        LoadRows(b_map_, p_.epilogue.order.is_paired(), false, 0, first_row_, (block + d) * kBlockK,
                 Slice(stage, d), full, sm90::CacheHint::EVICT_FIRST);
    }
  }

  __device__ void LoadTokens(int stage, int block) const {
    const int depth = min(kDepth, end_block_ - block);
    const int offset = (layout_.weight_rows + (kShape.quantizes ? kTokens : 0)) * kBlockK;
    sm90::Barrier& barrier = kShape.quantizes ? ControlOf(stage).raw_tokens : Stages()[stage].full;
    if (kShape.quantizes) barrier.arrive_and_expect_tx(depth * layout_.token_rows * kBlockK * 2);
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      if (d < depth)
        sm90::LoadBox(a_map_, first_token_, (block + d) * kBlockK, Slice(stage, d) + offset,
                      barrier);
    }
  }

  // Adds the scaled products of a stage's first `depth` blocks to `sum`, and frees the stage.
  __device__ void Accumulate(int warp, const Ring& ring, int depth, const int (&scale_index)[2],
                             Sum& sum) const {
    const int lane = sm90::LaneIndex();
    Control& control = ControlOf(ring.stage());
    ring.AwaitFull();
    Sum product[kDepth];
    float2 a_scale[kDepth][kTokens / 8];
    float b_scale[kDepth][2];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      const auto slice =
          sm90::TileDescriptor(shared_) + (ring.stage() * kDepth + d) * layout_.slice_bytes;
      sm90::StartE4m3Product(slice + warp / 4 * sm90::kWarpgroupRows * kBlockK,
                             slice + layout_.weight_rows * kBlockK, product[d]);
    }
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
#pragma unroll
      for (int j = 0; j < kTokens / 8; ++j) {
        a_scale[d][j] = reinterpret_cast<const float2*>(control.a_scale[d])[4 * j + lane % 4];
      }
      for (int i : {0, 1}) b_scale[d][i] = BScales(control, d)[scale_index[i]];
    }
    AddScaledStage(ring, depth, product, a_scale, b_scale, sum);
  }

  const StreamParams& p_;
  const CUtensorMap &a_map_, &b_map_;
  const StreamLayout& layout_;
  char* shared_;
  int rank_;
  int first_row_, end_row_;  // Of b.
  int first_token_;
  int first_block_, end_block_;  // Of K.
};

template <int kTokens, int kDepth, bool kQuantizes, int kRegisters>
__global__ void __maxnreg__(kRegisters)
    StreamKernel(const __grid_constant__ StreamArguments arguments) {
  constexpr StreamShape kShape{kTokens, kDepth, kQuantizes};
  extern __shared__ __align__(1024) char shared[];
  const StreamParams& params = arguments.params;
  // Both come from DRAM, so the maps are asked for before any parameter is awaited.
  if (threadIdx.x == 0) {
    sm90::PrefetchTensorMap(arguments.b_map);
    sm90::PrefetchTensorMap(arguments.a_map);
  }
  const ParameterFetch fetch(params);
  const StreamBlock<kShape> block(arguments, shared);
  block.InitBarriers();
  const int warp = sm90::WarpIndex(), producer = warp - params.layout.consumer_warps;
  if (producer < 0) {
    block.Consume(warp);
  } else if (producer == 0) {
    if (cute::elect_one_sync()) block.LoadTiles();
  } else if (producer == 1) {
    block.LoadScales();
  } else if constexpr (kShape.quantizes) {
    params.a_is_bfloat16 ? block.template QuantizeTokens<__nv_bfloat16>(producer - 2)
                         : block.template QuantizeTokens<__half>(producer - 2);
  }
}

}  // namespace warpkiln::matmul::fp8
