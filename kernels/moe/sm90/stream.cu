// The expert layer for few tokens, whose time is that of reading the chosen experts once.
//
// One kernel runs both products, and each of its blocks reads the ids itself. So the down product
// knows its weights before the up product has ended.
#include "kernels/common/log.h"
#include "kernels/copy/copy.h"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/moe/sm90/fp8_steps.cuh"
#include "kernels/moe/sm90/mx_steps.cuh"
#include "kernels/moe/sm90/variants.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

struct StreamParams {
  bool is_up;
  bool has_one_input;  // Every group has the same one.
  bool a_is_float16, splits_inputs;
  int tokens, pairs, group_pairs;
  bool loads_early;  // Its first weights, before the previous kernel has ended.
  Divisor blocks;
  Choices choices;
  StreamLayout layout;
  StreamWeights weights;
  int k;
  Divisor runs;  // Of an input row, with its padding.
  Matrix a;
  matmul::GlobalScales global_scales;
  matmul::Epilogue epilogue;
  int *rows, *token_range;  // For the weighted sum.
};

template <class Steps>
class StreamBlock {
 public:
  __device__ StreamBlock(const StreamParams& p, int groups)
      : p_(p), walk_(p.weights, groups, p.blocks), ring_(p.weights, walk_, Groups(p)) {}

  template <class T>
  static __device__ T* At(int offset) {
    return reinterpret_cast<T*>(DynamicShared<char>() + offset);
  }
  static __device__ PairGroup* Groups(const StreamParams& p) {
    return At<PairGroup>(p.layout.groups);
  }

  __device__ __forceinline__ void Run() {
    if (p_.loads_early) ring_.Start();
    if (!p_.is_up) AwaitPreviousKernel();
    const Divisor& slabs = p_.weights.slabs;
    int slab = walk_.first + walk_.team, round = 0;
#pragma unroll 1
    for (int first = walk_.first; first < walk_.end;) {
      const int group = slabs.Divide(first).quotient;
      const int end = p_.has_one_input
                          ? walk_.end
                          : min(walk_.end, (group + kStagedGroups) * int(slabs.value()));
      if (first > walk_.first) __syncthreads();
      Stage(group, !p_.has_one_input && end > (group + 1) * slabs.value(),
            first == walk_.first && !p_.loads_early);
      __syncthreads();
#pragma unroll 1
      for (; slab < end; slab += p_.weights.teams) MultiplySlab(slab, group, round++);
      first = end;
    }
  }

 private:
  // The whole block. The ring starts after the last loads, which would otherwise queue behind it.
  __device__ __forceinline__ void Stage(int first_group, bool both, bool starts_ring) {
    static_assert(kStagedGroups == 2);
    const PairGroup* groups = Groups(p_) + first_group;
    const int count = groups[0].count;
    const int items = (count + (both ? groups[1].count : 0)) * p_.runs.value();
#pragma unroll 1
    for (int first = 0; first < items; first += kStreamThreads) {
      const auto [input, index] = p_.runs.Divide(first + threadIdx.x);
      const bool second = input >= count;
      InputRun run{.is_float16 = p_.a_is_float16,
                   .exists = first + threadIdx.x < items,
                   .k = int(16 * index),
                   .member = int(input - (second ? count : 0)),
                   .group = At<char>(p_.layout.inputs + second * p_.layout.group_bytes)};
      if (run.exists && run.k < p_.k) {
        const int pair = groups[second].pairs[run.member];
        const int row = p_.is_up ? p_.choices.TokenOf(pair) : pair;
        const auto* from = reinterpret_cast<const Packet*>(static_cast<const uint16_t*>(p_.a.data) +
                                                           row * p_.a.row_stride + run.k);
        run.values = {{from[0], from[1]}};
      }
      if (starts_ring && first + kStreamThreads >= items) ring_.Start();
      Steps::Stage(p_.layout, run);
    }
  }

  __device__ __forceinline__ void MultiplySlab(int slab, int first_group, int round) {
    const auto [index, slab_of_group] = p_.weights.slabs.Divide(slab);
    const PairGroup& group = Groups(p_)[index];
    const int lane = sm90::LaneIndex(), row = slab_of_group * kSlabRows + lane / 4;
    const int count = group.count, expert = group.expert;
    const bool finishes = walk_.part == 0;  // It has the fewest steps.
    const Matrix& bias = p_.epilogue.bias;
    uint32_t biases[2] = {};
    float factors[2] = {1, 1};
    for (int below : {0, 1}) {
      const int col = p_.weights.order[row + 8 * below];
      if (Steps::kHasGlobalScales) factors[below] = p_.global_scales.At(expert, col);
      if (!bias.data) continue;
      biases[below] =
          FetchFloat(static_cast<char*>(bias.data) + bias.Offset(expert, col) * SizeOf(bias.dtype),
                     bias.dtype);
    }
    const int staged = p_.has_one_input ? 0 : index - first_group;
    Steps steps(p_.layout, At<char>(p_.layout.inputs + staged * p_.layout.group_bytes),
                min(lane / 4, (count << p_.splits_inputs) - 1), walk_.first_step, p_.weights,
                expert, row);
    float sum[4] = {};
#pragma unroll 1
    for (int left = walk_.steps; left > 0; --left) steps.Multiply(ring_, sum);

    if (p_.weights.parts.value() > 1) AddParts(round, finishes, sum);
    if (!finishes) return;
    if (p_.splits_inputs) sum[0] += sum[1], sum[2] += sum[3];
#pragma unroll 1
    for (int i = 0; i < 2 - p_.splits_inputs; ++i) {
      const int member = p_.splits_inputs ? lane % 4 : lane % 4 * 2 + i;
      if (member >= count) break;
      float sums[] = {i ? sum[1] : sum[0], i ? sum[3] : sum[2]};
      for (int below : {0, 1}) {
        if (Steps::kHasGlobalScales) sums[below] *= matmul::mx::kNvfp4SumLift * factors[below];
        sums[below] += DecodeFloat(biases[below], bias.dtype);
      }
      Finish(group.pairs[member], row, sums);
    }
    __syncwarp();
  }

  // In a fixed order. Rounds take two buffers in turn, so one barrier is enough.
  __device__ __forceinline__ void AddParts(int round, bool finishes, float (&sum)[4]) const {
    const int parts = p_.weights.parts.value();
    float4* own = At<float4>(StreamLayout::partials) + round % 2 * kStreamThreads + threadIdx.x;
    if (!finishes) *own = {sum[0], sum[1], sum[2], sum[3]};
    asm volatile("bar.sync %0, %1;" ::"r"(1 + walk_.team), "r"(32 * parts) : "memory");
#pragma unroll 1
    for (int i = 1; finishes && i < parts; ++i) {
      const float4 other = own[32 * i];
      sum[0] += other.x, sum[1] += other.y, sum[2] += other.z, sum[3] += other.w;
    }
  }

  // The sums of rows `row` and `row + 8`.
  __device__ __forceinline__ void Finish(int pair, int row, float (&sums)[2]) const {
    const matmul::Epilogue& epilogue = p_.epilogue;
    const Matrix& out = epilogue.out.first;
    uint16_t* to = static_cast<uint16_t*>(out.data) + pair * out.row_stride;
    const bool gated = matmul::IsGated(epilogue.activation);
    float gate[1] = {};
    gated ? matmul::Gate<1>(epilogue, sums, gate) : matmul::Activate(epilogue.activation, sums);
    const float first = gated ? gate[0] : sums[0];
    const uint32_t values = out.dtype == DType::kBFloat16 ? PackPair<__nv_bfloat16>(first, sums[1])
                                                          : PackPair<__half>(first, sums[1]);
    to[gated ? row / kSlabRows * 8 + row % 8 : row] = values;
    if (!gated) to[row + 8] = values >> 16;
  }

  const StreamParams& p_;
  const Walk walk_;
  SlabRing<Steps::kScaleBytes> ring_;
};

// The up product has awaited whatever wrote the ids and the weights before the down product starts.
template <class Steps>
__global__ void __launch_bounds__(kStreamThreads, 2)
    StreamProduct(const __grid_constant__ StreamParams p) {
  using Block = StreamBlock<Steps>;
  const int pair = threadIdx.x;
  TouchParameters(p);
  if (p.is_up) AwaitPreviousKernel();
  const int expert = pair < p.pairs ? p.choices.ExpertOf(pair) : -1;
  const int groups = GroupPairs(expert, p.pairs, p.group_pairs,
                                Block::template At<int>(p.layout.experts), Block::Groups(p));
  if (p.is_up && blockIdx.x == gridDim.x - 1) {
    if (pair < p.pairs) p.rows[pair] = expert < 0 ? -1 : pair;
    if (pair < 2) p.token_range[pair] = pair * p.tokens;
  }
  Block(p, groups).Run();
}

static StreamWeights WeightsOf(const Problem& problem, const TensorView& b,
                               const TensorView& b_scale, Activation activation, int parts) {
  const int rows = b.shape[1], size = SizeOf(b_scale.dtype);
  const int step_values = kStepBytes * problem.format.values_per_element();
  const auto order = matmul::RowOrder::Of(activation, rows);
  return {.slabs = Divisor(rows / kSlabRows),
          .parts = Divisor(parts),
          .teams = kStreamWarps / parts,
          .steps = int(CeilDiv(b.shape[2], kStepBytes)),
          .row_bytes = int(b.shape[2]),
          .order = order,
          .data = static_cast<const char*>(b.data),
          .expert_stride = b.strides[0],
          .row_stride = b.strides[1],
          .four_rows = order[4] * b.strides[1],
          .eight_rows = order[8] * b.strides[1],
          .scale_shift = b_scale.shape[1] == rows ? 0 : 7,
          .row_scale_bytes = int(b_scale.shape[2] * size),
          .scales = static_cast<const char*>(b_scale.data),
          .scale_expert_stride = b_scale.strides[0] * size,
          .scale_row_stride = b_scale.strides[1] * size,
          .scale_step = problem.format.is_mx() ? step_values / problem.format.block
                                               : b_scale.strides[2] * size};
}

template <class Steps>
static void LaunchProducts(const Layer& layer, const TensorView& x, const TensorView& inner,
                           const TensorView& results, const Sorting& sorting, Stream stream) {
  const auto& [args, problem, schedule, device] = layer;
  const int group_pairs = GroupPairsOf(problem, device);
  const StreamWeights both[] = {
      WeightsOf(problem, args.w_down, *args.w_down_scale, Activation::kNone, schedule.down_parts),
      WeightsOf(problem, args.w_up, *args.w_up_scale, problem.activation, schedule.up_parts)};
  const StreamLayout layouts[] = {{problem, problem.inner, schedule.down_parts, group_pairs},
                                  {problem, problem.hidden, schedule.up_parts, group_pairs}};
  // Two blocks of one product on an SM would leave another SM idle, so a block takes over half of
  // shared memory. The down product may take the rest, since it starts while every SM is so taken.
  const int half = device.SharedBudget(2), up_bytes = std::max(layouts[true].bytes, half + 1);
  const bool shares_sm =
      schedule.shares_sm && up_bytes + layouts[false].bytes + 2 * kStaticBytes <= 2 * half;
  const int bytes[] = {std::max(layouts[false].bytes, shares_sm ? 0 : half + 1), up_bytes};
  for (const bool is_up : {true, false}) {
    const TensorView& a = is_up ? x : inner;
    const std::optional<TensorView>& bias = is_up ? args.up_bias : args.down_bias;
    const StreamWeights& weights = both[is_up];
    const StreamParams p{.is_up = is_up,
                         .has_one_input = is_up && problem.tokens == 1,
                         .a_is_float16 = a.dtype == DType::kFloat16,
                         .splits_inputs = ColumnsOfPair(problem) > 1,
                         .tokens = problem.tokens,
                         .pairs = problem.pairs(),
                         .group_pairs = group_pairs,
                         .loads_early = !is_up && (schedule.loads_early || !shares_sm),
                         .blocks = Divisor(device.sm_count),
                         .choices = Choices(args),
                         .layout = layouts[is_up],
                         .weights = weights,
                         .k = int(a.shape[-1]),
                         .runs = Divisor(weights.steps * Steps::kStepValues / 16),
                         .a = Rows(a).matrix(),
                         .global_scales = matmul::GlobalScales::Of(
                             is_up ? args.w_up_global_scale : args.w_down_global_scale),
                         .epilogue = {.out = MatrixStack::Of(is_up ? inner : results),
                                      .bias = bias ? Rows(*bias).matrix() : Matrix{},
                                      .activation = is_up ? problem.activation : Activation::kNone,
                                      .gate = {args.swiglu_alpha, args.swiglu_limit}},
                         .rows = sorting.rows,
                         .token_range = sorting.tokens};
    NoteKernel("moe", "sm90_stream");
    Launch<StreamProduct<Steps>>({unsigned(device.sm_count), kStreamThreads, bytes[is_up], 1, true},
                                 p, stream);
  }
}

void RunStream(const Layer& layer, Arena& arena, std::optional<Stream> stream) {
  const Problem& problem = layer.problem;
  const TensorView inner =
      layer.TakeRows(arena, problem.pairs(), problem.inner, problem.inner_dtype());
  const TensorView results =
      layer.TakeRows(arena, problem.pairs(), problem.hidden, layer.args.x.dtype);
  const Sorting sorting{.rows = TakeInts(arena, problem.pairs()),
                        .tokens = TakeInts(arena, 2),
                        .is_known_early = true};
  TensorView x = layer.args.x;
  if (!HasVectorRuns(x)) {
    x = TensorView::Contiguous(arena.Take(x.numel() * SizeOf(x.dtype)), x.dtype, x.shape, x.device);
    if (stream) LaunchCopy(layer.args.x, x, *stream);
  }
  if (!stream) return;
  const MxFormat format = problem.format.mx();
  (problem.format.is_fp8()      ? LaunchProducts<Fp8Steps>
   : format == MxFormat::kE2M1  ? LaunchProducts<MxSteps<MxFormat::kE2M1>>
   : format == MxFormat::kNvfp4 ? LaunchProducts<MxSteps<MxFormat::kNvfp4>>
   : format == MxFormat::kE4M3
       ? LaunchProducts<MxSteps<MxFormat::kE4M3>>
       : LaunchProducts<MxSteps<MxFormat::kE5M2>>)(layer, x, inner, results, sorting, *stream);
  LaunchCombine(layer, sorting, results, *stream);
}

}  // namespace warpkiln::moe
