#include "kernels/selective_scan/plan.h"

#include "kernels/runtime/cost.h"
#include "kernels/ssu/plan.h"

namespace warpkiln::selective_scan {
namespace {

constexpr int kMaxSplits = 16;

// Sequences are split only to fill the GPU, which also bounds the workspace.
int MostSplits(const Problem& problem, int64_t ctas, int64_t room) {
  return std::clamp<int64_t>(std::min<int64_t>(room / ctas, problem.chunks - 1), 1, kMaxSplits);
}

// The chunks that a CTA works through in one pass.
double PieceChunks(const Problem& problem, int splits) {
  return splits == 1 ? problem.chunks : CeilDiv(2 * problem.chunks, 2 * splits + 1);
}

const char* SimtRefusal(const Problem&, const DeviceFacts&) { return nullptr; }

void AddSimtSchedules(const Problem& problem, const DeviceFacts& device, int columns,
                      std::vector<Schedule>& schedules) {
  const SimtLayout layout(problem.dstate, columns);
  const int64_t ctas = int64_t{problem.sequences} * problem.groups *
                       CeilDiv(problem.heads / problem.groups * problem.dim, layout.rows());
  const double chunk_us = 2.5 + 0.19 * columns + 0.028 * (columns << layout.lane_bits);
  // It ranks after the tensor cores, so that the error of a call does not depend on its sizes.
  constexpr double kRank = 1e6;
  for (int splits = MostSplits(problem, ctas, 2 * device.sm_count); splits > 0; --splits) {
    const double waves = CeilDiv(ctas * splits, device.sm_count);
    const double pass = 3 + waves * PieceChunks(problem, splits) * chunk_us;
    schedules.push_back({float(kRank * (splits == 1 ? pass : 2 * pass)), layout.rows(), splits});
  }
}

std::vector<Schedule> SimtSchedules(const Problem& problem, const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  AddSimtSchedules(problem, device, SimtLayout::UsualColumns(problem.dstate), schedules);
  if (problem.dstate > SimtLayout::kLongRow) {
    AddSimtSchedules(problem, device, SimtLayout::MostColumns(problem.decay_per_head), schedules);
  }
  return schedules;
}

[[maybe_unused]] const char* TensorCoreRefusal(const Problem& problem) {
  if (!problem.decay_per_head) return "it needs A, dt and dt_bias of stride 0 within a head";
  if (!problem.narrow_inputs) return "it needs x, B and C all in bfloat16 or all in float16";
  if (problem.dim % 8) return "it needs a dim that is a multiple of 8";
  if (problem.dstate == 0 || problem.dstate % 8) return "it needs a dstate that is a multiple of 8";
  if (!problem.aligned) return "it needs contiguous rows of x, B and C, aligned to 16 bytes";
  return problem.state_in_pairs ? nullptr
                                : "it needs contiguous state rows, aligned to two elements";
}

#ifdef WARPKILN_SELECTIVE_SCAN_WGMMA
const char* WgmmaRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  if (const char* reason = TensorCoreRefusal(problem)) return reason;
  if (problem.dstate > 256) return "it needs a dstate of at most 256";
  if (!problem.bfloat16) return "it needs x and out in bfloat16";
  if (!problem.tma_addresses) return "it needs aligned rows of out, and strides below 2^40 bytes";
  if (problem.gated) return "it takes no z";
  return problem.odd_chunks ? "it needs a chunk_size that is a multiple of 64" : nullptr;
}

std::vector<Schedule> WgmmaSchedules(const Problem& problem, const DeviceFacts& device) {
  const WgmmaLayout layout(problem.dstate);
  const int64_t ctas =
      int64_t{problem.sequences} * problem.heads * CeilDiv(problem.dim, layout.kRows);
  Problem longer = problem;
  longer.chunks = CeilDiv(problem.chunks, layout.kTokens / kChunkTokens);
  const double width = layout.boxes / 2., chunk_us = 0.6 + 0.45 * width;
  const double start_us = 2.2 + 1.4 * width;
  std::vector<Schedule> schedules;
  const auto add = [&](double cost, int splits, int cluster) {
    schedules.push_back({float(cost), layout.kRows, splits, layout.stages, layout.bytes, cluster});
  };
  for (int splits = MostSplits(longer, ctas, 2 * device.sm_count); splits > 0; --splits) {
    const double waves = CeilDiv(ctas * splits, device.sm_count);
    const double work = waves * PieceChunks(longer, splits) * chunk_us, start = waves * start_us;
    add(splits == 1 ? start + work : 2 * start + 1.6 * work + 0.7 * splits * width, splits, 1);
  }
  for (const int cluster : {2, 4}) {
    // Clusters of four leave up to an eighth of the SMs unused.
    if (ctas * cluster > device.sm_count * (cluster == 4 ? 0.85 : 1) || longer.chunks < 2) break;
    const double share = cluster == 2 ? 2. / 3 : 8. / 15;
    add(start_us + 0.5 + share * longer.chunks * chunk_us, 1, cluster);
  }
  return schedules;
}
#endif

#ifdef WARPKILN_SELECTIVE_SCAN_MMA
const char* MmaRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch < 80) return "it needs an NVIDIA GPU of sm_80 or later";
  if (const char* reason = TensorCoreRefusal(problem)) return reason;
  const int least = MmaLayout::kMinStages * MmaLayout(problem.dstate, MmaLayout::kWarpRows).bytes;
  return least > device.shared_bytes_per_block ? "it needs more shared memory for this dstate"
                                               : nullptr;
}

double MmaMicroseconds(const Problem& problem, const DeviceFacts& device, int64_t ctas, int rows,
                       int splits) {
  const double width = MmaLayout::PaddedDstate(problem.dstate) / 128.,
               warps = rows / 16 * MmaLayout::RowWarps(problem.dstate);
  const double chunk_us = 0.38 + 0.35 * width + 0.1 * warps;
  const double waves = CeilDiv(ctas * splits, device.sm_count);
  const double work = waves * PieceChunks(problem, splits) * chunk_us, start = 1 + 3.5 * waves;
  return splits == 1 ? start + work : 2 * start + 1.75 * work + 0.6 * splits * width;
}

std::vector<Schedule> MmaSchedules(const Problem& problem, const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  const int all_warps = CeilDiv(problem.dim, MmaLayout::kWarpRows);
  for (int warps = 1; warps <= all_warps; ++warps) {
    const int rows = warps * MmaLayout::kWarpRows, tiles = CeilDiv(all_warps, warps);
    if (rows > MmaLayout::MaxRows(problem.dstate)) break;
    if (CeilDiv(all_warps, tiles) != warps) continue;  // Fewer would make as many tiles.
    const int stage_bytes = MmaLayout(problem.dstate, rows).bytes;
    const int fitting =
        std::min(device.shared_bytes_per_block / stage_bytes, MmaLayout::kMaxStages);
    const int64_t ctas = int64_t{problem.sequences} * problem.heads * tiles;
    for (int splits = MostSplits(problem, ctas, 2 * device.sm_count); splits > 0; --splits) {
      for (int stages = fitting; stages >= MmaLayout::kMinStages; --stages) {
        // CTAs that start while the previous kernel ends would otherwise crowd onto the idle SMs.
        const bool alone = ctas * splits <= device.sm_count;
        const int bytes = std::max(stages * stage_bytes, alone ? device.SharedBudget(2) + 128 : 0);
        const double cost = MmaMicroseconds(problem, device, ctas, rows, splits) *
                            (stages == 3 ? 1.1 : 1 + 0.01 * (stages - 4));
        schedules.push_back({float(cost), rows, splits, stages, bytes});
      }
    }
  }
  return schedules;
}
#endif

}  // namespace

std::span<const Variant> Variants() {
  static const Variant table[] = {
#ifdef WARPKILN_SELECTIVE_SCAN_WGMMA
      {"sm90_wgmma", WgmmaRefusal, WgmmaSchedules, LaunchWgmma},
#endif
#ifdef WARPKILN_SELECTIVE_SCAN_MMA
      {"sm80_mma", MmaRefusal, MmaSchedules, LaunchMma},
#endif
      {"simt", SimtRefusal, SimtSchedules, LaunchSimt},
  };
  return table;
}

SelectiveStateUpdateArgs AsUpdate(const SelectiveScanArgs& args) {
  return {.state = args.state,
          .x = args.x,
          .dt = args.dt,
          .A = args.A,
          .B = args.B,
          .C = args.C,
          .out = args.out,
          .D = args.D,
          .z = args.z,
          .dt_bias = args.dt_bias,
          .dt_softplus = args.dt_softplus,
          .state_batch_indices = args.state_batch_indices,
          .dst_state_batch_indices = args.dst_state_batch_indices,
          .pad_slot_id = args.pad_slot_id,
          .cu_seqlens = args.cu_seqlens};
}

Operands MakeOperands(const SelectiveScanArgs& args) {
  Operands op{ssu::MakeOperands(AsUpdate(args))};
  op.rows = op.groups.value() * op.group_rows;
  op.dt_min = args.dt_min;
  op.dt_max = args.dt_max;
  if (op.slots == 0) return op;  // Every sequence is padding, and the tables may have no rows.
  op.has_initial_state = MakeStrided<1>(args.has_initial_state);
  if (args.chunk_state_indices) {
    op.chunk_slots = MakeStrided<2>(args.chunk_state_indices);
    op.chunk_columns = args.chunk_state_indices->shape[1];
    op.chunk_size = Divisor(*args.chunk_size);
  }
  return op;
}

Problem Describe(const Operands& op) {
  const DType dtype = op.x.dtype;
  const uint32_t tokens = op.cu_seqlens ? CeilDiv(op.tokens, op.sequences) : op.tokens;
  const auto near = [](const Strided<4>& tensor) {
    return std::ranges::all_of(tensor.strides, [](uint64_t bytes) { return bytes >> 40 == 0; });
  };
  return {
      .sequences = int(op.sequences),
      .chunks = int(CeilDiv(tokens, kChunkTokens)),
      .heads = int(op.rows / op.dim.value()),
      .groups = int(op.groups.value()),
      .dim = int(op.dim.value()),
      .dstate = int(op.dstate),
      .decay_per_head = op.decay_per_head,
      .narrow_inputs = SizeOf(dtype) == 2 && op.b.dtype == dtype && op.c.dtype == dtype,
      .aligned = op.x.RowsAlignedTo(16) && op.b.RowsAlignedTo(16) && op.c.RowsAlignedTo(16),
      .state_in_pairs = op.state.RowsAlignedTo(2 * SizeOf(op.state.dtype)),
      .bfloat16 = dtype == DType::kBFloat16 && op.out.dtype == dtype,
      .tma_addresses = op.out.RowsAlignedTo(16) && near(op.x) && near(op.b) && near(op.c),
      .gated = bool(op.z),
      .odd_chunks = op.chunk_slots && op.chunk_size.value() % WgmmaLayout::kTokens != 0,
  };
}

}  // namespace warpkiln::selective_scan
