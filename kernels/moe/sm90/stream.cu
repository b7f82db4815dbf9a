// The expert layer for few tokens, whose time is that of reading the chosen experts once.
//
// There are two kernels, and each block of either reads the ids itself. The up kernel shares all
// chosen experts' rows out evenly. A block of the down kernel takes the same few rows of every
// expert, so it holds all that the weighted sum needs. It knows its weights from the start, and
// loads the first of them while the up kernel ends.
#include "kernels/common/log.h"
#include "kernels/copy/copy.h"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/moe/sm90/fp8_steps.cuh"
#include "kernels/moe/sm90/mx_steps.cuh"
#include "kernels/moe/sm90/variants.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

// Offsets in shared memory, which starts with each warp's ring and its format's own part.
struct StreamLayout {
  StreamLayout(int warp_bytes, int parts, int pairs, int strip_rows)
      : partials(kStreamWarps * warp_bytes),
        groups(partials + (parts > 1 ? 2 * kStreamThreads * sizeof(float4) : 0)),
        experts(groups + pairs * sizeof(PairGroup)),
        weights(experts + pairs * sizeof(int)),
        results(weights + pairs * sizeof(float)),
        bytes(results + pairs * strip_rows * sizeof(float)) {}

  int partials, groups, experts, weights, results, bytes;
};

struct StreamParams {
  int tokens, topk, pairs;
  int rows;  // Of the product's weights.
  bool admits_early;
  StreamLayout layout;
  Choices choices;
  StreamProduct product;
};

struct DownParams : StreamParams {
  int strip_rows;  // The most that a block has.
  Rows out, acc;
  bool has_acc;
};

template <class Steps>
constexpr int kWarpBytes = SlabRing::kBytes + Steps::kSharedBytes;

template <class Steps>
class StreamBlock {
 public:
  __device__ explicit StreamBlock(const StreamParams& params)
      : params_(params),
        p_(params.product),
        warp_(sm90::WarpIndex()),
        team_(warp_ / p_.parts),
        part_(warp_ - team_ * p_.parts) {}

  template <class T>
  static __device__ T* At(int offset) {
    return reinterpret_cast<T*>(DynamicShared<char>() + offset);
  }

  // Returns the number of groups.
  template <class InputOf>
  __device__ int Group(InputOf input_of) const {
    const int expert = threadIdx.x < params_.pairs ? params_.choices.ExpertOf(threadIdx.x) : -1;
    return GroupPairs(expert, params_.pairs, kGroupColumns / Steps::ColumnsOfPair(p_), input_of,
                      At<int>(params_.layout.experts), groups());
  }
  __device__ PairGroup* groups() const { return At<PairGroup>(params_.layout.groups); }

  // Calls started() once the first weights are on their way, and before it reads an activation.
  // Then calls finish(pair, row, upper, lower) with the sums of rows `row` and `row + 8`.
  template <class Started, class Finish>
  __device__ __forceinline__ void Multiply(const Share& share, bool admits, Started started,
                                           Finish finish) const {
    const int lane = sm90::LaneIndex();
    char* const own = At<char>(warp_ * kWarpBytes<Steps>);
    Cursor cursor(p_, share, team_, part_);
    SlabRing ring(p_, cursor, own, admits && warp_ == 0);
    started();
    Steps steps(p_, cursor, own + SlabRing::kBytes);
    const bool finishes = part_ == p_.parts - 1;  // The last part has the fewest steps.
#pragma unroll 1
    for (int round = 0; !cursor.done(); ++round) {
      const PairGroup& group = cursor.group();
      const int row = cursor.row() + lane / 4;
      const Matrix& bias = p_.epilogue.bias;
      uint32_t biases[2] = {};
      if (finishes && bias.data) {
        for (int below : {0, 1}) {
          const int col = p_.epilogue.order[min(row + 8 * below, share.end_row - 1)];
          biases[below] = FetchFloat(
              static_cast<char*>(bias.data) + bias.Offset(group.expert, col) * SizeOf(bias.dtype),
              bias.dtype);
        }
      }
      float factors[2] = {1, 1};
      if (Steps::kHasGlobalScales && finishes) {
        for (int below : {0, 1}) {
          const int col = p_.epilogue.order[min(row + 8 * below, share.end_row - 1)];
          factors[below] = p_.global_scales.At(group.expert, col);
        }
      }
      float sum[4] = {};
#pragma unroll 1
      do {
        cursor.Advance();
        steps.Multiply(ring, cursor, sum);
      } while (!cursor.starts_slab());

      if (p_.parts > 1) AddParts(round, finishes, sum);
      if (!finishes) continue;
      if constexpr (Steps::kHasGlobalScales) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sum[i] *= matmul::mx::kNvfp4SumLift * factors[i / 2];
      }
      const bool is_split = Steps::ColumnsOfPair(p_) > 1;
      if (is_split) sum[0] += sum[1], sum[2] += sum[3];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int member = is_split ? (i ? kGroupColumns : lane % 4) : lane % 4 * 2 + i;
        if (member >= group.count) break;
        finish(group.pairs[member], row, sum[i] + DecodeFloat(biases[0], bias.dtype),
               sum[2 + i] + DecodeFloat(biases[1], bias.dtype));
      }
    }
  }

 private:
  // In a fixed order. Rounds take two buffers in turn, so one barrier is enough.
  __device__ void AddParts(int round, bool finishes, float (&sum)[4]) const {
    float4* own = At<float4>(params_.layout.partials) + round % 2 * kStreamThreads + threadIdx.x;
    if (!finishes) *own = {sum[0], sum[1], sum[2], sum[3]};
    asm volatile("bar.sync %0, %1;" ::"r"(1 + team_), "r"(32 * p_.parts) : "memory");
    for (int i = 1; finishes && i < p_.parts; ++i) {
      const float4 other = own[-32 * i];
      sum[0] += other.x, sum[1] += other.y, sum[2] += other.z, sum[3] += other.w;
    }
  }

  const StreamParams& params_;
  const StreamProduct& p_;
  const int warp_, team_, part_;
};

template <class Steps>
__global__ void __launch_bounds__(kStreamThreads, 2)
    StreamUp(const __grid_constant__ StreamParams p) {
  const StreamBlock<Steps> block(p);
  TouchParameters(p);
  AwaitPreviousKernelOnly();
  if (p.admits_early) AdmitNextKernel();
  const uint32_t slabs =
      p.product.slabs.value() * block.Group([&](int pair) { return p.choices.TokenOf(pair); });
  const auto start = [&](uint32_t index) {
    return int(slabs / gridDim.x * index + min(slabs % gridDim.x, index));
  };
  const Share share{block.groups(), start(blockIdx.x), start(blockIdx.x + 1), 0, p.rows};
  block.Multiply(
      share, true, [] {},
      [&](int pair, int row, float upper, float lower) {
        const matmul::Epilogue& epilogue = p.product.epilogue;
        const Matrix& out = epilogue.out.first;
        const auto store = [&](int col, float value) {
          StoreFloat(out.data, out.dtype, pair * out.row_stride + col, value);
        };
        float sums[] = {upper, lower}, gated[1] = {};
        if (matmul::IsGated(epilogue.activation)) {
          matmul::Gate<1>(epilogue, sums, gated);
          store(row / kSlabRows * 8 + row % 8, gated[0]);
        } else {
          matmul::Activate(epilogue.activation, sums);
          store(row, sums[0]), store(row + 8, sums[1]);
        }
      });
}

// The up kernel has awaited whatever wrote the ids and the weights before it lets this one start.
template <class Steps>
__global__ void __launch_bounds__(kStreamThreads, 2)
    StreamDown(const __grid_constant__ DownParams p) {
  using Block = StreamBlock<Steps>;
  const Block block(p);
  const int groups = block.Group([](int pair) { return pair; });
  const auto start = [&](uint32_t index) {
    return int(p.rows / gridDim.x * index + min(p.rows % gridDim.x, index));
  };
  const int first_row = start(blockIdx.x), rows = start(blockIdx.x + 1) - first_row;
  const Share share{block.groups(), 0, rows ? groups * int(p.product.slabs.value()) : 0, first_row,
                    first_row + rows};
  const int* const experts = Block::template At<int>(p.layout.experts);
  float* const weights = Block::template At<float>(p.layout.weights);
  float* const results = Block::template At<float>(p.layout.results);
  const auto acc_at = [&](int item) {
    if (!p.has_acc || item >= p.tokens * rows) return 0.f;
    return LoadFloat(p.acc.data(), p.acc.dtype(),
                     p.acc.Offset(item / rows, first_row + item % rows));
  };
  float acc;
  block.Multiply(
      share, false,
      [&] {
        if (threadIdx.x < p.pairs) {
          weights[threadIdx.x] = p.choices.DecodeWeight(p.choices.FetchWeight(threadIdx.x));
        }
        acc = acc_at(threadIdx.x);
        TouchParameters(p);
        AwaitPreviousKernel();
      },
      [&](int pair, int row, float upper, float lower) {
        row -= first_row;
        if (row < rows) results[pair * p.strip_rows + row] = upper;
        if (row + 8 < rows) results[pair * p.strip_rows + row + 8] = lower;
      });
  __syncthreads();

  for (int item = threadIdx.x; item < p.tokens * rows; acc = acc_at(item += kStreamThreads)) {
    const int token = item / rows, row = item % rows;
    float sum = 0;
#pragma unroll 4
    for (int pair = token * p.topk; pair < (token + 1) * p.topk; ++pair) {
      const float term = fmaf(weights[pair], results[pair * p.strip_rows + row], sum);
      sum = experts[pair] < 0 ? sum : term;
    }
    StoreFloat(p.out.data(), p.out.dtype(), p.out.Offset(token, first_row + row), sum + acc);
  }
}

static StreamProduct ProductOf(const Problem& problem, const TensorView& a, const TensorView& b,
                               const TensorView& b_scale, const std::optional<TensorView>& bias,
                               int block_rows, int parts) {
  const bool is_mx = problem.format.is_mx();
  const int k = a.shape[-1], steps = StepsOf(problem, k), size = SizeOf(b_scale.dtype);
  const int scale_bytes =
      is_mx ? kStepBytes * problem.format.values_per_element() / problem.format.block : size;
  return {.slabs = Divisor(CeilDiv(block_rows, kSlabRows)),
          .parts = parts,
          .steps = steps,
          .k = k,
          .row_bytes = int(b.shape[-1]),
          .scale_shift = b_scale.shape[-2] == b.shape[-2] ? 0 : 7,
          .scale_bytes = scale_bytes,
          .row_scale_bytes = int(b_scale.shape[-1] * size),
          .scale_step = is_mx ? scale_bytes : b_scale.strides[-1] * size,
          .a_is_float16 = a.dtype == DType::kFloat16,
          .a = Rows(a).matrix(),
          .b = MatrixStack::Of(b),
          .b_scale = MatrixStack::Of(b_scale),
          .epilogue = {.bias = bias ? Rows(*bias).matrix() : Matrix{}}};
}

template <class Steps>
static void LaunchBoth(const Layer& layer, const TensorView& x, const TensorView& inner,
                       Stream stream) {
  const auto& [args, problem, schedule, device] = layer;
  const int pairs = problem.pairs();
  StreamParams up{problem.tokens,
                  problem.topk,
                  pairs,
                  problem.up_rows(),
                  schedule.admits_early,
                  {kWarpBytes<Steps>, schedule.up_parts, pairs, 0},
                  Choices(args),
                  ProductOf(problem, x, args.w_up, *args.w_up_scale, args.up_bias,
                            problem.up_rows(), schedule.up_parts)};
  matmul::Epilogue& epilogue = up.product.epilogue;
  up.product.global_scales = matmul::GlobalScales::Of(args.w_up_global_scale);
  epilogue.out = MatrixStack::Of(inner);
  epilogue.activation = problem.activation;
  epilogue.order = matmul::RowOrder::Of(problem.activation, problem.up_rows());
  epilogue.gate = {args.swiglu_alpha, args.swiglu_limit};

  const int blocks = DownBlocks(problem, device), strip_rows = CeilDiv(problem.hidden, blocks);
  DownParams down{up, strip_rows, Rows(args.out), Rows(args.acc.value_or(args.out)),
                  args.acc.has_value()};
  down.rows = problem.hidden;
  down.layout = {kWarpBytes<Steps>, schedule.down_parts, pairs, strip_rows};
  down.product = ProductOf(problem, inner, args.w_down, *args.w_down_scale, args.down_bias,
                           strip_rows, schedule.down_parts);
  down.product.global_scales = matmul::GlobalScales::Of(args.w_down_global_scale);

  NoteKernel("moe", "sm90_stream");
  Launch<StreamUp<Steps>>({unsigned(device.sm_count), kStreamThreads, up.layout.bytes, 1, true}, up,
                          stream);
  NoteKernel("moe", "sm90_stream");
  Launch<StreamDown<Steps>>({unsigned(blocks), kStreamThreads, down.layout.bytes, 1, true}, down,
                            stream);
}

void RunStream(const Layer& layer, Arena& arena, std::optional<Stream> stream) {
  const Problem& problem = layer.problem;
  const TensorView inner =
      layer.TakeRows(arena, problem.pairs(), problem.inner, problem.inner_dtype());
  TensorView x = layer.args.x;
  if (!HasVectorRuns(x)) {
    x = TensorView::Contiguous(arena.Take(x.numel() * SizeOf(x.dtype)), x.dtype, x.shape, x.device);
    if (stream) LaunchCopy(layer.args.x, x, *stream);
  }
  if (!stream) return;
  const MxFormat format = problem.format.mx();
  (problem.format.is_fp8()      ? LaunchBoth<Fp8Steps>
   : format == MxFormat::kE2M1  ? LaunchBoth<MxSteps<MxFormat::kE2M1>>
   : format == MxFormat::kNvfp4 ? LaunchBoth<MxSteps<MxFormat::kNvfp4>>
   : format == MxFormat::kE4M3  ? LaunchBoth<MxSteps<MxFormat::kE4M3>>
                                : LaunchBoth<MxSteps<MxFormat::kE5M2>>)(layer, x, inner, *stream);
}

}  // namespace warpkiln::moe
