#include "kernels/decode_attention/plan.h"

#include <cmath>
#include <numbers>

#include "kernels/build_config.h"
#include "kernels/common/checks.h"
#include "kernels/common/math.h"
#include "kernels/runtime/cost.h"

namespace warpkiln::decode_attention {
namespace {

constexpr int kMaxSplits = 64;

int Tiles(const Problem& problem) { return std::max(1, CeilDiv(problem.tokens, kTileTokens)); }

const char* SimtRefusal(const Problem&, const DeviceFacts&) { return nullptr; }

// A warp takes one query head, so it takes many to fill the GPU.
std::vector<Schedule> SimtSchedules(const Problem& problem, const DeviceFacts& device) {
  const int64_t heads = int64_t{problem.batch} * problem.kv_heads * problem.group;
  const int64_t wanted = CeilDiv(int64_t{32} * device.sm_count, heads);
  return {{.cost_us = INFINITY,
           .splits = int(std::min<int64_t>({wanted, kMaxSplits, Tiles(problem)}))}};
}

#ifdef WARPKILN_DECODE_ATTENTION_MMA
const char* MmaRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch < 80) return "it needs an NVIDIA GPU of sm_80 or later";
  if (problem.dtype == DType::kFloat32) return "it needs bfloat16 or float16";
  if (problem.dim % 8) return "it needs a dim that is a multiple of 8";
  if (problem.rotary_half % 8) return "it needs a rotary_dim that is a multiple of 16";
  if (!problem.common_dtypes) return "it needs q_norm, k_norm and cos_sin in float32 or like q";
  return problem.aligned ? nullptr : "it needs contiguous rows that start at multiples of 16 bytes";
}

// These rules come from timing every schedule on an H100.
Schedule BestMma(const Problem& problem, const DeviceFacts& device, bool clusters) {
  const int64_t units =
      int64_t{problem.batch} * problem.kv_heads * CeilDiv(problem.group, MmaLayout::kMaxRows);
  // Many of the largest clusters get packed two blocks to an SM, and then run slower than half as
  // many.
  const bool is_crowded = 2 * units * MmaLayout::kMaxCluster > device.sm_count;
  const int most = clusters ? MmaLayout::kMaxCluster >> is_crowded : kMaxSplits;
  const auto bytes = [&](const Schedule& schedule) {
    return MmaLayout(problem.dim, problem.group, schedule).bytes;
  };
  // Four-warp blocks would fill about half the GPU's slots here. Behind another kernel they then
  // get packed onto some of the SMs, which take up to 15% longer over a long context.
  const Schedule pairs{.splits = 2, .warps = 8, .clustered = true};
  if (clusters && 4 * units > UsableSms(4, device) && Tiles(problem) > pairs.warps &&
      2 * units <= device.sm_count * device.BlocksThatFit(bytes(pairs))) {
    return pairs;
  }
  // Four warps, or eight where four would have too few bytes in flight to keep DRAM busy.
  const bool is_sparse = units * most * MmaLayout::PaddedDim(problem.dim) <= 32 * device.sm_count;
  Schedule best{.splits = most, .warps = is_sparse ? 8 : 4, .clustered = clusters};
  while (best.warps > 1 && bytes(best) > device.shared_bytes_per_block) best.warps /= 2;

  // The most splits that all run at once, and that the longest sequence has tiles for.
  const auto slots = [&] {
    return UsableSms(clusters ? best.splits : 1, device) * device.BlocksThatFit(bytes(best));
  };
  while (best.splits > 1 &&
         (units * best.splits > slots() || best.splits / 2 * best.warps >= Tiles(problem))) {
    best.splits /= 2;
  }
  // With a few waves of long sequences, halves shorten the tail and even out ragged lengths.
  if (clusters && units > slots() && units <= 4 * slots() && problem.tokens >= 1024)
    best.splits = 2;
  best.clustered &= best.splits > 1;
  return best;
}

std::vector<Schedule> MmaSchedules(const Problem& problem, const DeviceFacts& device) {
  // Only Hopper's machine code has clusters. The largest do not fit a slice of a GPU.
  const bool clusters = device.arch == 90 && device.sm_count >= 64 &&
                        std::string_view(WARPKILN_ARCHS).find("sm_90") != std::string_view::npos;
  std::vector<Schedule> schedules = {BestMma(problem, device, clusters)};
  // The others are for tests and tuning.
  const int64_t heads = int64_t{problem.batch} * problem.kv_heads * problem.group;
  for (int warps = 1; warps <= MmaLayout::kMaxWarps; warps *= 2) {
    for (int splits = 1; splits <= kMaxSplits; splits *= 2) {
      if (splits / 2 * warps >= Tiles(problem) || heads * splits > kMaxExtent) break;
      for (const bool clustered : {false, true}) {
        const Schedule other{1, splits, warps, clustered};
        if (clustered && (!clusters || splits == 1 || splits > MmaLayout::kMaxCluster)) continue;
        if (MmaLayout(problem.dim, problem.group, other).bytes <= device.shared_bytes_per_block &&
            other.Label() != schedules[0].Label()) {
          schedules.push_back(other);
        }
      }
    }
  }
  return schedules;
}
#endif

// The stride of a dimension of size 1 is arbitrary, so it is replaced by one that aligns well.
template <int kRank>
Strided<kRank> Tidy(const std::optional<TensorView>& view) {
  Strided<kRank> result = MakeStrided<kRank>(view);
  for (int axis = 0; view && axis + 1 < kRank; ++axis) {
    if (view->shape[axis] == 1) result.strides[axis] = 0;
  }
  return result;
}

}  // namespace

std::string Schedule::Label() const { return Concat(warps, "w", splits, clustered ? "c" : "s"); }

std::span<const Variant> Variants() {
  static const Variant table[] = {
#ifdef WARPKILN_DECODE_ATTENTION_MMA
      {"sm80_mma", MmaRefusal, MmaSchedules, LaunchMma},
#endif
      {"simt", SimtRefusal, SimtSchedules, LaunchSimt},
  };
  return table;
}

Operands MakeOperands(const DecodeAttentionArgs& args) {
  const Dims& cache = args.k_cache.shape;
  const int64_t heads = args.q.shape[1], dim = cache[3];
  const int64_t max_length = std::min({args.block_table.shape[1] * cache[1], kMaxExtent,
                                       args.cos_sin ? args.cos_sin->shape[0] : kMaxExtent});
  const double scale = args.scale ? *args.scale : 1 / std::sqrt(dim);
  return {
      .batch = uint32_t(args.q.shape[0]),
      .heads = uint32_t(heads),
      .kv_heads = uint32_t(cache[2]),
      .dim = uint32_t(dim),
      .group = Divisor(heads / cache[2]),
      .page_size = Divisor(cache[1]),
      .pages = uint32_t(cache[0]),
      .max_length = uint32_t(max_length),
      .window = uint32_t(std::min(args.window.value_or(max_length), max_length)),
      .rotary_half = uint32_t(args.cos_sin ? args.cos_sin->shape[1] / 2 : 0),
      .scale_log2 = float(scale * std::numbers::log2e),
      .eps = args.eps,
      .inverse_dim = 1.f / dim,
      .seq_lens = MakeStrided<1>(args.seq_lens),
      .block_table = MakeStrided<2>(args.block_table),
      .k_cache = Tidy<4>(args.k_cache),
      .v_cache = Tidy<4>(args.v_cache),
      .q = Tidy<3>(args.q),
      .k = Tidy<3>(args.k),
      .v = Tidy<3>(args.v),
      .out = Tidy<3>(args.out),
      .q_norm = MakeStrided<1>(args.q_norm),
      .k_norm = MakeStrided<1>(args.k_norm),
      .sinks = MakeStrided<1>(args.sinks),
      .cos_sin = Tidy<2>(args.cos_sin),
  };
}

Problem Describe(const Operands& op) {
  const auto aligned = [](const auto&... tensors) {
    return ((!tensors || tensors.RowsAlignedTo(16)) && ...);
  };
  const auto common = [&](const auto&... tensors) {
    return ((tensors.dtype == DType::kFloat32 || tensors.dtype == op.q.dtype) && ...);
  };
  return {
      .batch = int(op.batch),
      .kv_heads = int(op.kv_heads),
      .group = int(op.group.value()),
      .dim = int(op.dim),
      .tokens = int(op.window),
      .rotary_half = int(op.rotary_half),
      .dtype = op.q.dtype,
      .aligned = aligned(op.k_cache, op.v_cache, op.q, op.k, op.v, op.out, op.q_norm, op.k_norm,
                         op.cos_sin),
      .common_dtypes = common(op.q_norm, op.k_norm, op.cos_sin),
  };
}

}  // namespace warpkiln::decode_attention
