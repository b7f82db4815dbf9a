// FP8 experts with few tokens each, whose time is that of reading the chosen experts once.
//
// Weights fill wgmma's rows, and a run of an expert's pairs is its columns. Hopper's mma.sync
// widens FP8 in software, and could barely keep up with DRAM.
#include "kernels/common/log.h"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/matmul/sm90/row_maps.cuh"
#include "kernels/matmul/sm90/scaled_stage.cuh"
#include "kernels/moe/sm90/fp8_stream_inputs.cuh"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

using Layout = Fp8StreamLayout;
constexpr int kDepth = Layout::kDepth, kSliceBytes = Layout::kSliceBytes;

struct Fp8StreamArguments {
  Fp8StreamParams params;
  CUtensorMap map;
};

// One thread.
template <class Block>
__device__ __forceinline__ void LoadWeights(const Block& block, const CUtensorMap& map) {
  const Fp8StreamParams& p = block.p;
  matmul::Ring ring = block.Stages();
  block.ForEachTile([&](const Block::Tile& tile) {
    const auto hint =
        tile.run.is_whole ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL;
#pragma unroll 1
    for (int k_block = 0; k_block < p.k_blocks; k_block += kDepth, ring.Advance()) {
      const int depth = min(kDepth, p.k_blocks - k_block);
      ring.AwaitEmpty();
      ring.full().arrive_and_expect_tx(depth * Layout::kRows * kSliceBytes);
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        if (d == depth) break;
        matmul::LoadRows(map, p.product.epilogue.order.is_paired(), false, tile.run.expert,
                         tile.row, (k_block + d) * kSliceBytes,
                         block.shared + Block::Weights(ring.stage(), d), ring.full(), hint);
      }
      if (p.admits_late && k_block + Layout::kStages * kDepth >= p.k_blocks) AdmitNextKernel();
    }
  });
}

// Adds the scaled products of a stage's first `depth` blocks to `sum`, and frees the stage.
template <int kColumns>
__device__ __forceinline__ void Accumulate(const Fp8StreamBlock<kColumns>& block,
                                           const matmul::Ring& ring, int depth, int own_row,
                                           float (&sum)[kColumns / 2]) {
  const sm90::TileDescriptor start(block.shared);
  const auto& scales = block.ScalesOf(ring.stage());
  ring.AwaitFull();
  float product[kDepth][kColumns / 2], b_scale[kDepth][2];
  float2 a_scale[kDepth][kColumns / 8];
#pragma unroll
  for (int d = 0; d < kDepth; ++d) {
    sm90::StartE4m3Product(start + block.Weights(ring.stage(), d),
                           start + block.Codes(ring.stage(), d), product[d]);
  }
#pragma unroll
  for (int d = 0; d < kDepth; ++d) {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      a_scale[d][j] = reinterpret_cast<const float2*>(scales.a[d])[4 * j + sm90::LaneIndex() % 4];
    }
    for (int i : {0, 1}) b_scale[d][i] = scales.b[d][own_row + 8 * i];
  }
  matmul::AddScaledStage(ring, depth, product, a_scale, b_scale, sum);
}

// Each consumer warp. Rows past the weights and columns past the run are never stored.
template <int kColumns>
__device__ __forceinline__ void Consume(const Fp8StreamBlock<kColumns>& block, int warp) {
  const Fp8StreamParams& p = block.p;
  const int lane = sm90::LaneIndex(), own_row = warp * sm90::kWarpRows + lane / 4;
  matmul::Ring ring = block.Stages();
  block.ForEachTile([&](const auto& tile) {
    const int row = tile.row + own_row;
    const uint2 biases = row < p.rows ? p.product.FetchBiases(tile.run.expert, row) : uint2{};
    float sum[kColumns / 2] = {};
#pragma unroll 1
    for (int left = p.k_blocks; left > 0; left -= kDepth, ring.Advance()) {
      Accumulate(block, ring, left, own_row, sum);
    }
    p.product.Finish(row, sum, biases, row < p.rows ? tile.run.count : 0,
                     [&](int member) { return block.runs.Pair(tile.run.first + member); });
    __syncwarp();
  });
}

template <int kColumns>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kBlocksPerSm)
    Fp8StreamProduct(const __grid_constant__ Fp8StreamArguments arguments) {
  extern __shared__ __align__(1024) char shared[];
  const Fp8StreamParams& p = arguments.params;
  if (threadIdx.x == 0) sm90::PrefetchTensorMap(arguments.map);
  TouchParameters(p);
  ExpertRuns<kColumns> runs(p.layout, shared, p.experts, p.product);
  const Fp8StreamBlock<kColumns> block{p, runs, shared};
  if (threadIdx.x < Layout::kStages) {
    block.Stages().Init(threadIdx.x, 1 + 32, 32 * Layout::kConsumerWarps);
  }
  sm90::PublishBarriers(false);
  if (!p.waits_late) AwaitPreviousKernelOnly();
  if (!p.waits_late && !p.admits_late) AdmitNextKernel();
  runs.List();

  const int warp = sm90::WarpIndex(), stage = warp - Layout::kConsumerWarps - 1;
  if (warp < Layout::kConsumerWarps) {
    Consume(block, warp);
  } else if (stage >= 0) {
    InputLoader<kColumns>(block, stage).Run();
  } else if (cute::elect_one_sync()) {
    LoadWeights(block, arguments.map);
  }
}

static void LaunchProduct(const Layer& layer, const StreamedProduct& product, const float* a_scale,
                          Stream stream) {
  const auto& [args, problem, schedule, device] = layer;
  const TensorView& b = product.is_up ? args.w_up : args.w_down;
  const TensorView& b_scale = product.is_up ? *args.w_up_scale : *args.w_down_scale;
  const int rows = b.shape[1], k_blocks = CeilDiv(product.k, kFp8BlockSize);
  const int tiles = CeilDiv(rows, Layout::kRows), blocks = Layout::kBlocksPerSm * device.sm_count;
  const Layout layout(problem, schedule.columns);
  const bool waits_late = !product.is_up || a_scale;
  const Fp8StreamArguments arguments{
      {.layout = layout,
       .experts = problem.experts,
       .rows = rows,
       .k_blocks = k_blocks,
       .tiles = Divisor(tiles),
       .waits_late = waits_late,
       // Down blocks would replace those that have no tile, and their loads would delay the others.
       .admits_late = !waits_late && problem.pairs() * tiles < blocks,
       .scale_shift = b_scale.shape[1] == rows ? 0 : 7,
       .b_scale = MakeStrided<3>(b_scale),
       .a_scale = a_scale,
       .product = product},
      matmul::MapRows(MatrixStack::Of(b), rows, product.k, {Layout::kRows, kSliceBytes, true},
                      product.epilogue.order)};
  // With room for a third block, some SMs would get more of a product than others.
  const int bytes = std::max(layout.bytes, device.SharedBudget(Layout::kBlocksPerSm + 1) + 1);
  const LaunchShape shape{unsigned(blocks), Layout::kThreads, bytes, 1, true};
  NoteKernel("moe", "sm90_fp8_stream");
  a_scale ? Launch<Fp8StreamProduct<Layout::kManyColumns>>(shape, arguments, stream)
          : Launch<Fp8StreamProduct<Layout::kFewColumns>>(shape, arguments, stream);
}

void RunFp8Stream(const Layer& layer, Arena& arena, std::optional<Stream> stream) {
  RunStreaming(layer, arena, stream, [&](StreamedProduct product, const TensorView& from) {
    if (layer.schedule.columns == Layout::kFewColumns) {
      if (stream) LaunchProduct(layer, product, nullptr, *stream);
      return;
    }
    const TensorView codes = layer.TakeContiguous(arena, from.shape, DType::kE4M3);
    const TensorView scale =
        layer.TakeContiguous(arena, Fp8ScaleShape(from.shape, Fp8Block::k1x128), DType::kFloat32);
    if (!stream) return;
    // The up product's ids and weights are safe to read only once its quantiser has waited.
    LaunchQuantizeFp8({from, codes, scale}, *stream, !product.is_up);
    product.clears_skipped = true;
    product.a = {codes.data, product.k, 1, codes.dtype};
    LaunchProduct(layer, product, static_cast<const float*>(scale.data), *stream);
  });
}

}  // namespace warpkiln::moe
