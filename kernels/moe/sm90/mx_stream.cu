// MX and NVFP4 experts for few tokens. Decoding takes most of the SM's instructions, so every warp
// streams slabs of its own, with no barrier.
#include "kernels/common/log.h"
#include "kernels/moe/sm90/mx_steps.cuh"
#include "kernels/moe/sm90/streaming.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

struct StreamParams {
  bool has_one_input;  // Every group has the same one.
  bool loads_early;    // Its first weights, before the previous kernel has ended.
  int group_pairs;
  Divisor blocks;
  StreamLayout layout;
  StreamWeights weights;
  Divisor runs;  // Of an input row, with its padding.
  matmul::GlobalScales global_scales;
  StreamedProduct product;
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
    if (!p_.product.is_up) AwaitPreviousKernel();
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
      InputRun run{.is_float16 = p_.product.a.dtype == DType::kFloat16,
                   .exists = first + threadIdx.x < items,
                   .k = int(16 * index),
                   .member = int(input - (second ? count : 0)),
                   .group = At<char>(p_.layout.inputs + second * p_.layout.group_bytes)};
      if (run.exists && run.k < p_.product.k) {
        run.values =
            StreamedProduct::LoadSixteen(p_.product.Input(groups[second].pairs[run.member], run.k));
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
    const bool splits_inputs = p_.product.a.dtype == DType::kFloat16;
    const uint2 biases = p_.product.FetchBiases(expert, row);
    float factors[2] = {1, 1};
    for (int below : {0, 1}) {
      if (!Steps::kHasGlobalScales) continue;
      factors[below] = p_.global_scales.At(expert, p_.weights.order[row + 8 * below]);
    }
    const int staged = p_.has_one_input ? 0 : index - first_group;
    Steps steps(p_.layout, At<char>(p_.layout.inputs + staged * p_.layout.group_bytes),
                min(lane / 4, (count << splits_inputs) - 1), walk_.first_step, p_.weights, expert,
                row);
    float sum[4] = {};
#pragma unroll 1
    for (int left = walk_.steps; left > 0; --left) steps.Multiply(ring_, sum);

    if (p_.weights.parts.value() > 1) AddParts(round, finishes, sum);
    if (!finishes) return;
    if (splits_inputs) {
      // A quad's lanes have a pair each, and the first two are to have two each.
      const float own[] = {sum[0] + sum[1], sum[2] + sum[3]};
#pragma unroll
      for (int i = 0; i < 4; ++i) sum[i] = __shfl_sync(~0u, own[i / 2], 2 * lane + i % 2, 4);
    }
#pragma unroll
    for (int i = 0; Steps::kHasGlobalScales && i < 4; ++i) {
      sum[i] *= matmul::mx::kNvfp4SumLift * factors[i / 2];
    }
    p_.product.Finish(row, sum, biases, count, [&](int member) { return group.pairs[member]; });
    __syncwarp();
  }

  // In a fixed order. Rounds take two buffers in turn, so one barrier is enough.
  __device__ __forceinline__ void AddParts(int round, bool finishes, float (&sum)[4]) const {
    const int parts = p_.weights.parts.value();
    float4* own = At<float4>(StreamLayout::kPartials) + round % 2 * kStreamThreads + threadIdx.x;
    if (!finishes) *own = {sum[0], sum[1], sum[2], sum[3]};
    asm volatile("bar.sync %0, %1;" ::"r"(1 + walk_.team), "r"(32 * parts) : "memory");
#pragma unroll 1
    for (int i = 1; finishes && i < parts; ++i) {
      const float4 other = own[32 * i];
      sum[0] += other.x, sum[1] += other.y, sum[2] += other.z, sum[3] += other.w;
    }
  }

  const StreamParams& p_;
  const Walk walk_;
  SlabRing<Steps::kScaleBytes> ring_;
};

// The up product has awaited whatever wrote the ids and the weights before the down product starts.
template <class Steps>
__global__ void __launch_bounds__(kStreamThreads, 2)
    MxStreamProduct(const __grid_constant__ StreamParams p) {
  using Block = StreamBlock<Steps>;
  const int pair = threadIdx.x, pairs = p.product.pairs;
  TouchParameters(p);
  const char* const id = p.product.OwnId();
  if (p.product.is_up) AwaitPreviousKernel();
  const int expert = p.product.OwnExpert(id);
  const int groups = GroupPairs(expert, pairs, p.group_pairs,
                                Block::template At<uint32_t>(p.layout.keys), Block::Groups(p));
  if (pair < pairs) p.product.Note(pair, expert >= 0);
  Block(p, groups).Run();
}

static StreamWeights WeightsOf(const Layer& layer, const StreamedProduct& product) {
  const auto& [args, problem, schedule, device] = layer;
  const TensorView& b = product.is_up ? args.w_up : args.w_down;
  const TensorView& b_scale = product.is_up ? *args.w_up_scale : *args.w_down_scale;
  const int parts = product.is_up ? schedule.up_parts : schedule.down_parts;
  const matmul::RowOrder order = product.epilogue.order;
  return {.slabs = Divisor(b.shape[1] / kSlabRows),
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
          .row_scale_bytes = int(b_scale.shape[2]),
          .scales = static_cast<const char*>(b_scale.data),
          .scale_expert_stride = b_scale.strides[0],
          .scale_row_stride = b_scale.strides[1]};
}

template <MxFormat kFormat>
static void LaunchProduct(const Layer& layer, const StreamedProduct& product, Stream stream) {
  using Steps = MxSteps<kFormat>;
  const auto& [args, problem, schedule, device] = layer;
  const bool is_up = product.is_up;
  const int up_pairs = GroupPairsOf(problem, schedule, true, device);
  const int down_pairs = GroupPairsOf(problem, schedule, false, device);
  const StreamLayout up(problem, schedule, true, up_pairs);
  const StreamLayout down(problem, schedule, false, down_pairs);
  // Two blocks of one product on an SM would leave another SM idle, so a block takes over half of
  // shared memory. The down product may take the rest, since it starts while every SM is so taken.
  const int half = device.SharedBudget(2), up_bytes = std::max(up.bytes, half + 1);
  const bool shares_sm = up_bytes + down.bytes + 2 * kStaticBytes <= 2 * half;
  const int bytes = is_up ? up_bytes : std::max(down.bytes, shares_sm ? 0 : half + 1);
  const StreamWeights weights = WeightsOf(layer, product);
  const StreamParams p{.has_one_input = is_up && problem.tokens == 1,
                       .loads_early = !is_up && !shares_sm,
                       .group_pairs = is_up ? up_pairs : down_pairs,
                       .blocks = Divisor(device.sm_count),
                       .layout = is_up ? up : down,
                       .weights = weights,
                       .runs = Divisor(weights.steps * Steps::kStepValues / 16),
                       .global_scales = matmul::GlobalScales::Of(is_up ? args.w_up_global_scale
                                                                       : args.w_down_global_scale),
                       .product = product};
  NoteKernel("moe", "sm90_mx_stream");
  Launch<MxStreamProduct<Steps>>({unsigned(device.sm_count), kStreamThreads, bytes, 1, true}, p,
                                 stream);
}

void RunMxStream(const Layer& layer, Arena& arena, std::optional<Stream> stream) {
  const MxFormat format = layer.problem.format.mx();
  const auto launch = format == MxFormat::kE2M1    ? LaunchProduct<MxFormat::kE2M1>
                      : format == MxFormat::kNvfp4 ? LaunchProduct<MxFormat::kNvfp4>
                      : format == MxFormat::kE4M3  ? LaunchProduct<MxFormat::kE4M3>
                                                   : LaunchProduct<MxFormat::kE5M2>;
  RunStreaming(layer, arena, stream, [&](const StreamedProduct& product, const TensorView&) {
    if (stream) launch(layer, product, *stream);
  });
}

}  // namespace warpkiln::moe
