#include "kernels/ssu/plan.h"

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "kernels/build_config.h"
#include "kernels/common/checks.h"
#include "kernels/ssu/cost.h"

namespace warpkiln::ssu {
namespace {

constexpr int kMaxStagedTokens = 8;
constexpr int kMaxStageBytes = 48 << 10;

[[maybe_unused]] int RowBytes(const Problem& problem) {
  return problem.dstate * SizeOf(problem.state_dtype);
}

// Four warps were the fastest, except that the longest rows need eight to share B and C enough.
int BlockThreads(const Problem& problem) { return LanesPerRow(problem.dstate) == 32 ? 256 : 128; }

// It gains 8 to 13% at a batch of 1, and loses 3% once most blocks start after the wait anyway.
bool Prefetches(const Problem& problem, const DeviceFacts& device) {
  return problem.rows_contiguous && StateBytes(problem) <= device.l2_bytes / 2;
}

const char* StridedRefusal(const Problem&, const DeviceFacts&) { return nullptr; }

std::vector<Schedule> StridedSchedules(const Problem& problem, const DeviceFacts&) {
  const int rows = problem.dstate <= kMaxDstate / 4 ? 4 : 1;
  return {{.cost_us = INFINITY,
           .rows = rows,
           .threads = 32 * rows,
           .shared_bytes = 4 * rows * problem.dstate}};
}

const char* TiledRefusal(const Problem& problem, const DeviceFacts&) {
  if (problem.dstate == 0 || problem.dstate % kLaneColumns || problem.dstate > kMaxTiledDstate) {
    return "it needs a dstate that is a multiple of 8, up to 256";
  }
  if (problem.dim % 4) return "it needs a dim that is a multiple of 4";
  return problem.rows_aligned ? nullptr : "it needs contiguous, evenly spaced, aligned state rows";
}

std::vector<Schedule> TiledSchedules(const Problem& problem, const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  const int threads = BlockThreads(problem), partials = problem.dstate / kLaneColumns;
  for (const int thread_rows : {2, 4}) {
    const int rows = threads / LanesPerRow(problem.dstate) * thread_rows;
    const int fitting = kMaxStageBytes / StageLayout(1, rows, problem.dstate, partials).bytes();
    const StageLayout layout(std::min({problem.tokens, kMaxStagedTokens, fitting}), rows,
                             problem.dstate, partials);
    const bool all_modes =
        !problem.decay_per_head || !problem.final_state_only || layout.tokens < problem.tokens;
    if (!problem.decay_per_head && thread_rows != 2) continue;
    const CostModel& two = all_modes ? kAllModesTwoRows : kTiledTwoRows;
    const CostModel& four = all_modes ? kAllModesFourRows : kTiledFourRows;
    const CostModel& model = !problem.decay_per_head ? kTiledPerChannel
                             : thread_rows == 2      ? two
                                                     : four;
    schedules.push_back({.cost_us = model.Microseconds(problem, device, rows),
                         .rows = rows,
                         .threads = threads,
                         .thread_rows = thread_rows,
                         .all_modes = all_modes,
                         .prefetch = Prefetches(problem, device),
                         .layout = layout,
                         .shared_bytes = layout.bytes()});
  }
  return schedules;
}

// What the kernels for plain decoding have in common.
const char* PlainRefusal(const Problem& problem) {
  if (problem.batch_invariant) return "batch_invariant=True keeps to the tiled kernel's sums";
  if (problem.state_dtype == DType::kInt16) return "it takes no int16 state";
  if (!problem.final_state_only) {
    return "it takes no cu_seqlens, intermediate states or destination for each token";
  }
  return nullptr;
}

const char* DecodeRefusal(const Problem& problem, const DeviceFacts& device) {
  const char* reason = TiledRefusal(problem, device);
  return reason ? reason : PlainRefusal(problem);
}

const char* StreamedRefusal(const Problem& problem, const DeviceFacts&) {
  if (const char* reason = PlainRefusal(problem)) return reason;
  if (!problem.decay_per_head) return "it needs A, dt and dt_bias of stride 0 within a head";
  if (problem.dstate == 0 || problem.dstate % 4 || problem.dim % kStreamedLaneRows) {
    return "it needs a dstate and a dim that are multiples of 4";
  }
  if (problem.tokens > 32 / kStreamedLaneRows) return "it takes at most 8 tokens a sequence";
  return problem.quads_aligned ? nullptr : "it needs contiguous state rows, aligned to 4 elements";
}

// It ranks after the kernels that hold whole rows, and before the strided one.
std::vector<Schedule> StreamedSchedules(const Problem&, const DeviceFacts&) {
  return {{.cost_us = 1e30f, .rows = 4 * kStreamedLaneRows, .threads = 4 * 32}};
}

bool IsPowerOfTwoFrom(int value, int least) {
  return value >= least && std::has_single_bit(unsigned(value));
}

const char* DirectRefusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = DecodeRefusal(problem, device)) return reason;
  const DirectPart part(problem.decay_per_head, SizeOf(problem.state_dtype));
  if (!IsPowerOfTwoFrom(problem.dstate, part.columns * part.rows) ||
      problem.dstate > 32 * part.columns) {
    return "it needs a dstate that is a power of two: from 32 for Mamba-2, and from 16 for "
           "Mamba-1, up to 128 in float32";
  }
  if (problem.decay_per_head && problem.tokens > 1) return "it takes one token of Mamba-2";
  if (!problem.common_inputs) {
    return "it needs x, dt, z, B and C in one 16-bit dtype, a state in that or float32, a float32 "
           "A, aligned rows of A, B and C, and no num_accepted_tokens";
  }
  return nullptr;
}

std::vector<Schedule> DirectSchedules(const Problem& problem, const DeviceFacts& device) {
  const bool per_head = problem.decay_per_head;
  const DirectPart part(per_head, SizeOf(problem.state_dtype));
  constexpr int kThreads = 128;
  const int rows = kThreads / (problem.dstate / part.columns) * part.rows;
  const CostModel& model = per_head ? kDirectPerHead : kDirectPerChannel;
  // Mamba-1's loads leave gaps, and it gains from a prefetch at any size. A float32 state of
  // Mamba-2 loses up to 10% by one, once the next kernel's blocks no longer all fit beside this
  // one's.
  const bool small = SizeOf(problem.state_dtype) == 2 || StateBytes(problem) < device.l2_bytes / 10;
  const bool prefetch = per_head ? small && Prefetches(problem, device) : problem.rows_contiguous;
  return {{.cost_us = model.Microseconds(problem, device, rows),
           .rows = rows,
           .threads = kThreads,
           .prefetch = prefetch}};
}

[[maybe_unused]] const char* PipelineRefusal(const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = DecodeRefusal(problem, device)) return reason;
  if (!problem.decay_per_head) return "it needs A, dt and dt_bias of stride 0 within a head";
  if (!problem.rows_contiguous) return "it needs each slot of the state to be contiguous";
  if (problem.group_rows % 32) return "it needs heads * dim / groups to be a multiple of 32";
  if (problem.tokens > kMaxStagedTokens) return "it takes at most 8 tokens a sequence";
  return nullptr;
}

#ifdef WARPKILN_SSU_VERTICAL
const char* VerticalRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (!IsPowerOfTwoFrom(problem.dstate, 32)) return "it needs a dstate of 32, 64, 128 or 256";
  return PipelineRefusal(problem, device);
}

// One stage balances best. A ring shares the decoding of B and C among more rows, which pays when
// several tokens on a 16-bit state keep the SMs busy.
std::vector<Schedule> VerticalSchedules(const Problem& problem, const DeviceFacts& device) {
  const auto schedule = [&](const CostModel& model, int threads, int stages, int least_rows) {
    const int lanes = LanesPerRow(problem.dstate);
    const int stage_rows = threads / lanes * kVerticalThreadRows;
    const int rows = std::max(stages * stage_rows, least_rows);
    const StageLayout layout(problem.tokens, rows, problem.dstate, lanes / 4);
    const int stage_bytes = stage_rows * RowBytes(problem) + kStageBarrierBytes;
    return Schedule{.cost_us = model.Microseconds(problem, device, rows),
                    .rows = rows,
                    .threads = threads,
                    .stages = stages,
                    .prefetch = Prefetches(problem, device),
                    .layout = layout,
                    .shared_bytes = stages * stage_bytes + layout.bytes()};
  };
  std::vector<Schedule> schedules = {schedule(kVerticalOneStage, BlockThreads(problem), 1, 0)};
  if (problem.tokens > 1) schedules.push_back(schedule(kVerticalRing, kMaxThreads, 2, 128));
  return schedules;
}
#endif

#ifdef WARPKILN_SSU_HORIZONTAL
// Whether this build has machine code of this kernel that a GPU of sm_90 or later runs.
bool BuiltFor(int arch) {
  for (const char* name = WARPKILN_ARCHS; (name = std::strchr(name, '_'));) {
    char* suffix;
    const int built = std::strtol(++name, &suffix, 10);
    if (built > 90 && *suffix != 'a' && *suffix != 'f') continue;  // BUILD.bazel says why.
    if (*suffix == 'a' ? arch == built : arch >= built && arch / 10 == built / 10) return true;
  }
  return false;
}

const char* HorizontalRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch < 90 || !BuiltFor(device.arch)) {
    return "it needs a GPU of sm_90 or later that this build has machine code for";
  }
  if (const char* reason = PipelineRefusal(problem, device)) return reason;
  if (RowBytes(problem) % kStripBytes) return "it needs state rows of a multiple of 128 bytes";
  if (!problem.state_is_matrix) return "it needs slots that start a whole number of rows apart";
  return nullptr;
}

std::vector<Schedule> HorizontalSchedules(const Problem& problem, const DeviceFacts& device) {
  // A box is stored whole, so tiles must divide a group.
  const int rows = std::gcd(problem.group_rows, kMaxThreads / 2);
  const StageLayout layout(problem.tokens, rows, problem.dstate, 2);
  const int stage_bytes = rows * kStripBytes + kStageBarrierBytes;
  const int fitting = (device.shared_bytes_per_block - layout.bytes()) / stage_bytes;
  const int stages = std::min({RowBytes(problem) / kStripBytes, 4, fitting});
  return {{.cost_us = kHorizontal.Microseconds(problem, device, rows),
           .rows = rows,
           .threads = 2 * rows,
           .stages = stages,
           .prefetch = Prefetches(problem, device),
           .layout = layout,
           .shared_bytes = stages * stage_bytes + layout.bytes()}};
}
#endif

// Whether the rows of all heads are one stride apart. `axis` is that of the heads.
template <int kRank>
bool EvenlySpaced(const Operands& op, const Strided<kRank>& tensor, int axis) {
  const uint32_t dim = op.dim.value();
  return op.groups.value() * op.group_rows == dim ||
         tensor.strides[axis] == dim * tensor.strides[axis + 1];
}

bool HasCommonInputs(const Operands& op) {
  const DType dtype = op.x.dtype;
  return SizeOf(dtype) == 2 && op.dt.dtype == dtype && (!op.z || op.z.dtype == dtype) &&
         op.b.dtype == dtype && op.c.dtype == dtype && op.b.packed && op.c.packed &&
         op.a.dtype == DType::kFloat32 && (op.decay_per_head || op.a.packed) &&
         (op.state.dtype == DType::kFloat32 || op.state.dtype == dtype) && !op.accepted;
}

}  // namespace

std::span<const Variant> Variants() {
  static const Variant table[] = {
      {"direct", DirectRefusal, DirectSchedules, LaunchDirect},
      {"tiled", TiledRefusal, TiledSchedules, LaunchTiled},
#ifdef WARPKILN_SSU_VERTICAL
      {"vertical", VerticalRefusal, VerticalSchedules, LaunchVertical},
#endif
#ifdef WARPKILN_SSU_HORIZONTAL
      {"horizontal", HorizontalRefusal, HorizontalSchedules, LaunchHorizontal},
#endif
      {"streamed", StreamedRefusal, StreamedSchedules, LaunchStreamed},
      {"strided", StridedRefusal, StridedSchedules, LaunchStrided},
  };
  return table;
}

Problem Describe(const Operands& op, bool batch_invariant) {
  const int64_t row_bytes = int64_t{op.dstate} * SizeOf(op.state.dtype);
  const bool aligned =
      op.state.RowsAlignedTo(16) && EvenlySpaced(op, op.state, 1) &&
      EvenlySpaced(op, op.scale, 1) &&
      (!op.history || (op.history.RowsAlignedTo(16) && EvenlySpaced(op, op.history, 2) &&
                       EvenlySpaced(op, op.history_scale, 2)));
  const bool contiguous = aligned && row_bytes > 0 && op.state.strides[2] == row_bytes;
  return {
      .sequences = int(op.sequences),
      .tokens = int(op.cu_seqlens ? CeilDiv(op.tokens, op.sequences) : op.tokens),
      .groups = int(op.groups.value()),
      .group_rows = int(op.group_rows),
      .dim = int(op.dim.value()),
      .dstate = int(op.dstate),
      .state_dtype = op.state.dtype,
      .decay_per_head = op.decay_per_head,
      .rows_aligned = aligned,
      .rows_contiguous = contiguous,
      .state_is_matrix = contiguous && op.slots > 0 && op.state.strides[0] % row_bytes == 0 &&
                         op.state.strides[0] / row_bytes <= kMaxExtent / op.slots,
      .final_state_only =
          !op.cu_seqlens && !op.history && !op.parents && op.destination_columns == 0,
      .batch_invariant = batch_invariant,
      .common_inputs = HasCommonInputs(op),
      .quads_aligned = op.state.RowsAlignedTo(4 * SizeOf(op.state.dtype)),
  };
}

}  // namespace warpkiln::ssu
