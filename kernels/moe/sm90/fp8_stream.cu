// Streams FP8 experts through wgmma. Hopper's mma.sync widens FP8 in software, and could barely
// keep up with DRAM.
#include "kernels/matmul/sm90/scaled_stage.cuh"
#include "kernels/moe/sm90/fp8_stream_inputs.cuh"
#include "kernels/moe/sm90/stream_kernel.cuh"
#include "kernels/quantize/fp8_launch.h"

namespace warpkiln::moe {

template <int kColumns>
struct Fp8Loop {
  static constexpr StreamShape kShape = Fp8StreamShape(kColumns);
  using Params = Fp8Scaling;
  using Inputs = Fp8Inputs<kColumns>;
  using Block = StreamBlock<kShape>;
  static constexpr int kDepth = Block::kDepth;

  static bool MayEvict(const Matrix&) { return true; }

  static __device__ __forceinline__ void Multiply(const Block& block, const Params&,
                                                  const StreamTile&, int own_row, int,
                                                  matmul::Ring& ring, float (&sum)[kColumns / 2]) {
#pragma unroll 1
    for (int left = block.p.steps; left > 0; left -= kDepth, ring.Advance()) {
      Accumulate(block, ring, left, own_row, sum);
    }
  }

  // Adds the scaled products of a stage's first `depth` steps to `sum`, and frees the stage.
  static __device__ __forceinline__ void Accumulate(const Block& block, const matmul::Ring& ring,
                                                    int depth, int own_row,
                                                    float (&sum)[kColumns / 2]) {
    const sm90::TileDescriptor start(block.shared);
    const auto& scales = block.template ScalesOf<typename Inputs::Scales>(ring.stage());
    ring.AwaitFull();
    float product[kDepth][kColumns / 2], b_scale[kDepth][2];
    float2 a_scale[kDepth][kColumns / 8];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      sm90::StartE4m3Product(start + block.Weights(ring.stage(), d),
                             start + block.Inputs(ring.stage(), d), product[d]);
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
};

template <int kColumns>
static void Enqueue(const StreamLaunch& launch, const float* a_scale, Stream stream) {
  const MoeArgs& args = launch.layer.args;
  const bool is_up = launch.product.is_up;
  const bool has_row_scales = launch.scale().shape[1] == (is_up ? args.w_up : args.w_down).shape[1];
  launch.Enqueue<Fp8Loop<kColumns>>(
      "sm90_fp8_stream", {has_row_scales ? 0 : 7, MakeStrided<3>(launch.scale()), a_scale},
      !is_up || a_scale, stream);
}

void RunFp8Stream(const Layer& layer, Arena& arena, std::optional<Stream> stream) {
  RunStreaming(layer, arena, stream, [&](StreamLaunch launch, const TensorView& from) {
    if (layer.schedule.columns == kFewFp8Columns) {
      if (stream) Enqueue<kFewFp8Columns>(launch, nullptr, *stream);
      return;
    }
    const TensorView codes = layer.TakeContiguous(arena, from.shape, DType::kE4M3);
    const TensorView scale =
        layer.TakeContiguous(arena, Fp8ScaleShape(from.shape, Fp8Block::k1x128), DType::kFloat32);
    if (!stream) return;
    StreamedProduct& product = launch.product;
    // The up product's ids and weights are safe to read only once its quantiser has waited.
    LaunchQuantizeFp8({from, codes, scale}, *stream, !product.is_up);
    product.clears_skipped = true;
    product.a = {codes.data, product.k, 1, codes.dtype};
    Enqueue<kManyFp8Columns>(launch, static_cast<const float*>(scale.data), *stream);
  });
}

}  // namespace warpkiln::moe
