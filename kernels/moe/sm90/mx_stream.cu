// Streams MX and NVFP4 experts, which each warp decodes to bfloat16 in registers. With so few
// columns mma.sync is faster than wgmma, and lets a thread take neighbouring weights.
#include "kernels/device/sm80/mma.cuh"
#include "kernels/moe/sm90/mx_stream_inputs.cuh"
#include "kernels/moe/sm90/stream_kernel.cuh"
#include "kernels/mx_gemm/sm90/decode.cuh"

namespace warpkiln::moe {

template <int kTile, MxFormat kFormat>
class MxLoop {
 public:
  static constexpr StreamShape kShape = MxStreamShape(kTile, kFormat);
  using Params = MxScaling;
  using Inputs = MxInputs<kShape, kFormat>;
  using Block = StreamBlock<kShape>;
  using Sum = float[Block::kColumns / 2];

  // Once the scales have filled L2, it would drop a line that two steps share between them.
  static bool MayEvict(const Matrix& weights) { return weights.RowsAlignedTo(kStepBytes); }

  static __device__ __forceinline__ void Multiply(const Block& block, const Params& own,
                                                  const StreamTile& tile, int own_row, int part,
                                                  matmul::Ring& ring, Sum& sum) {
    const StreamParams& p = block.p;
    uint32_t starts[2];  // The low bits of the addresses of the two rows' scales.
    float factors[2];
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      const int row = min(tile.row + own_row + 8 * below, p.rows - 1);
      starts[below] = reinterpret_cast<uintptr_t>(own.ScalesOf(p, tile.run.expert, row));
      if (kIsNvfp4) {
        factors[below] = own.global_scales.At(tile.run.expert, p.product.epilogue.order[row]);
      }
    }
#pragma unroll 1
    for (int first = 0; first < p.steps; first += Block::kDepth, ring.Advance()) {
      const uint8_t* scales[2];
#pragma unroll
      for (int below = 0; below < 2; ++below) {
        // A stage's scales start at the same place in their chunk, unless they fill only half of
        // one.
        constexpr int kDrift = Block::kDepth * kStepScales % 16 ? kStepScales : 0;
        scales[below] =
            block.template ScalesOf<typename Inputs::Scales>(ring.stage())[own_row + 8 * below] +
            (starts[below] + first * kDrift) % 16 + sm90::LaneIndex() % 4 * kStepScales / 4;
      }
      ring.AwaitFull();
      if (first + part < p.steps) MultiplyStep(block, ring.stage(), part, own_row, scales, sum);
      if (first + Block::kDepth >= p.steps) AddParts(block, ring.stage(), own_row, part, sum);
      ring.empty().arrive();
    }
    if (p.product.a.dtype == DType::kFloat16) AddRests(sum);
#pragma unroll
    for (int i = 0; kIsNvfp4 && i < kSums; ++i) {
      sum[i] *= matmul::mx::kNvfp4SumLift * factors[i / 2 % 2];
    }
  }

 private:
  static_assert(Block::kParts == Block::kDepth);
  static constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4;
  static constexpr int kSums = Block::kColumns / 2, kStepScales = Inputs::kStepScales;
  static constexpr int kEights = Inputs::kChunks / 4;  // A thread's values of a row in a step.

  // A thread has a quarter of the step in each of its two rows, as two packets.
  struct Step {
    Packet packets[2][2];  // By half, then by row.
    uint32_t codes[2];     // Of each half's scales in both rows.
    int inputs;            // Its first chunk in shared memory.
  };

  static __device__ __forceinline__ void MultiplyStep(const Block& block, int stage, int index,
                                                      int own_row, const uint8_t* (&scales)[2],
                                                      Sum& sum) {
    const int lane = sm90::LaneIndex();
    const int weights = Block::Weights(stage, index) +
                        sm90::Swizzle<kStepBytes>(own_row * kStepBytes + lane % 4 * 32);
    Step step{.inputs = Block::Inputs(stage, index) + Inputs::Offset(lane / 4, lane % 4 * kEights)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i / 2, below = i % 2;
      step.packets[half][below] = *reinterpret_cast<const Packet*>(
          block.shared + (weights ^ 16 * half) + below * 8 * kStepBytes);
      const uint8_t* code = scales[below] + index * kStepScales + half * kStepScales / 8;
      step.codes[half] += *reinterpret_cast<const ScaleCodes<kFormat>*>(code) << 16 * below;
    }
    if (kFormat == MxFormat::kE2M1 &&
        __builtin_expect(matmul::mx::CanFold(step.codes[0] | step.codes[1]), true)) {
      MultiplyEights<true>(block, step, sum);
    } else {
      MultiplyEights<false>(block, step, sum);
    }
  }

  template <bool kFolded>
  static __device__ __forceinline__ void MultiplyEights(const Block& block, const Step& step,
                                                        Sum& sum) {
    using namespace matmul::mx;
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      const int half = eight / (kEights / 2), in_half = eight % (kEights / 2);
      sm90::Fragment fragments[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        fragments[i / 4][i % 4] = Widen(step.packets[half][i % 2], in_half, i / 2);
      }
      ScaleEight<kFormat, kFolded>(fragments,
                                   FactorsOf<kFormat, kFolded>(step.codes[half], in_half / 2));
#pragma unroll
      for (int octet = 0; octet < kSums / 4; ++octet) {
        const Packet b = *reinterpret_cast<const Packet*>(
            block.shared + (step.inputs ^ 16 * eight) + Inputs::Offset(8 * octet, 0));
        auto& own = reinterpret_cast<float (&)[4]>(sum[4 * octet]);
        sm80::Mma<DType::kBFloat16>(own, fragments[0], b.values[0], b.values[1]);
        sm80::Mma<DType::kBFloat16>(own, fragments[1], b.values[2], b.values[3]);
      }
    }
  }

  // One of the four pairs in some eight values of a packet.
  static __device__ __forceinline__ uint32_t Widen(const Packet& packet, int eight, int pair) {
    if constexpr (ValuesPerByte(kFormat) == 2) {
      return matmul::mx::WidenE2M1Apart(packet.values[eight], pair);
    } else {
      const float2 values =
          DecodeFp8Pair(packet.values[2 * eight + pair / 2] >> pair % 2 * 16, kFormat);
      return PackPair<__nv_bfloat16>(values.x, values.y);
    }
  }

  // The first part adds the others' sums, in a fixed order. They cross in place of the weights that
  // only their own warps have read, before the tile's last stage is freed.
  static __device__ __forceinline__ void AddParts(const Block& block, int stage, int own_row,
                                                  int part, Sum& sum) {
    const int slab = own_row / sm90::kWarpRows;
    const auto slots = [&](int of) {
      return reinterpret_cast<float*>(block.shared + Block::Weights(stage, of) +
                                      slab * sm90::kWarpRows * kStepBytes) +
             sm90::LaneIndex();
    };
    if (part > 0) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kSums; ++i) slots(part)[32 * i] = sum[i];
      sm90::FenceForAsyncReads();
    }
    asm volatile("bar.sync %0, %1;" ::"r"(2 + slab), "n"(32 * Block::kParts) : "memory");
#pragma unroll
    for (int i = 0; part == 0 && i < (Block::kParts - 1) * kSums; ++i) {
      sum[i % kSums] += slots(1 + i / kSums)[32 * (i % kSums)];
    }
  }

  // The second half of the columns has what the first lacks of float16 inputs.
  static __device__ __forceinline__ void AddRests(Sum& sum) {
#pragma unroll
    for (int i = 0; i < std::max(kSums / 2, 4); ++i) {
      sum[i] += kSums == 4 ? __shfl_xor_sync(~0u, sum[i], 2) : sum[(i + kSums / 2) % kSums];
    }
  }
};

template <MxFormat kFormat, int kTile = 0>
static void Enqueue(const StreamLaunch& launch, Stream stream) {
  const bool is_up = launch.product.is_up;
  if constexpr (kTile + 1 < std::size(kMxTiles)) {
    if (launch.layer.schedule.rows != kMxTiles[kTile].rows)
      return Enqueue<kFormat, kTile + 1>(launch, stream);
  }
  const MoeArgs& args = launch.layer.args;
  const MxScaling own{
      MakeStrided<3>(launch.scale()), int(launch.scale().shape[2]),
      matmul::GlobalScales::Of(is_up ? args.w_up_global_scale : args.w_down_global_scale)};
  launch.Enqueue<MxLoop<kTile, kFormat>>("sm90_mx_stream", own, !is_up, stream);
}

void RunMxStream(const Layer& layer, Arena& arena, std::optional<Stream> stream) {
  const MxFormat format = layer.problem.format.mx();
  const auto enqueue = format == MxFormat::kE2M1    ? Enqueue<MxFormat::kE2M1>
                       : format == MxFormat::kNvfp4 ? Enqueue<MxFormat::kNvfp4>
                       : format == MxFormat::kE4M3  ? Enqueue<MxFormat::kE4M3>
                                                    : Enqueue<MxFormat::kE5M2>;
  RunStreaming(layer, arena, stream, [&](const StreamLaunch& launch, const TensorView&) {
    if (stream) enqueue(launch, *stream);
  });
}

}  // namespace warpkiln::moe
