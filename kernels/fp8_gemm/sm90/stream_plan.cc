// The schedules of a streaming kernel, and what each would cost.
#include "kernels/fp8_gemm/sm90/hopper.h"
#include "kernels/fp8_gemm/sm90/stream_shape.h"

namespace warpkiln::fp8_gemm {
namespace {

constexpr int kMaxStages = 32;
constexpr int kMaxTokenTiles = 65535;  // A grid's height.

StreamLayout LayoutOf(StreamShape shape, const Problem& problem, const Schedule& schedule) {
  return {shape, problem.m, problem.b_has_row_scales, schedule};
}

int BlocksThatFit(StreamShape shape, const StreamLayout& layout, const DeviceFacts& device) {
  // Registers a thread, as compiled, rounded up. A quarter of an SM has 16,384.
  const int registers = shape.tokens * shape.depth >= 64                     ? 96
                        : shape.tokens * shape.depth > 16 || shape.quantizes ? 56
                                                                             : 40;
  const int warps = std::min(64, 16384 / (32 * registers) * 4);
  return std::min(warps / (layout.threads() / 32),
                  device.shared_bytes_per_sm / (layout.shared_bytes + kReservedSharedBytes));
}

float CostUs(StreamShape shape, const Problem& problem, const DeviceFacts& device,
             const Schedule& schedule) {
  const StreamLayout layout = LayoutOf(shape, problem, schedule);
  const bool split = schedule.splits > 1, quantize_pass = problem.a_is_16bit && !shape.quantizes;
  const int blocks_per_sm = CeilDiv(schedule.blocks, UsableSms(device, schedule.splits)),
            fit = BlocksThatFit(shape, layout, device);
  const int k_blocks = CeilDiv(problem.k_blocks(), schedule.splits);
  const double stages_in_turn =
      double(CeilDiv(blocks_per_sm, fit)) * CeilDiv(k_blocks, shape.depth);

  // Each further tile of tokens reads the weights again, partly from L2.
  const double passes = 1 + 0.224 * (CeilDiv(problem.m, shape.tokens) - 1);
  const float memory = DramUs(passes * problem.n * problem.k, device);
  const float arithmetic = double(blocks_per_sm) * k_blocks *
                           (layout.consumer_warps / 4 * (0.079 + 0.00147 * shape.tokens) +
                            (shape.quantizes ? 0.00729 * layout.token_rows : 0));
  const float one_warp = stages_in_turn * (0.11 + shape.depth * (0.0258 + 0.00246 * shape.tokens) +
                                           (shape.quantizes ? 0.196 : 0));
  const float latency = stages_in_turn / schedule.stages * 0.902;

  const bool next_kernel_fits = fit >= 2 * blocks_per_sm;
  const float start = 1.12 + (quantize_pass ? kQuantizePassUs + 0.27 : next_kernel_fits ? 0 : 1.05);
  const float outputs = float(blocks_per_sm) * schedule.weight_rows * shape.tokens;
  const float epilogue = split ? 0.23 + outputs * 3.58e-4 : outputs * 1.3e-4;
  return SoftMax({memory, arithmetic, one_warp, latency}) + start + epilogue;
}

}  // namespace

const char* StreamRefusal(StreamShape shape, const Problem& problem, const DeviceFacts& device) {
  if (problem.experts) return "it serves no groups";
  if (shape.quantizes && !(problem.a_is_16bit && problem.a_suits_tma)) {
    return "a must be bfloat16 or float16, with contiguous rows that are 16-byte aligned";
  }
  if (problem.m > kMaxTokenTiles * shape.tokens) return "M is too large for its grid";
  return HopperRefusal(problem, device);
}

std::vector<Schedule> StreamSchedules(StreamShape shape, const Problem& problem,
                                      const DeviceFacts& device) {
  const int token_tiles = CeilDiv(problem.m, shape.tokens);
  const int max_splits = problem.batch_invariant ? 1 : std::min(8, problem.k_blocks());
  std::vector<Schedule> schedules;
  const auto add = [&](int splits, int rows, int share) {
    const int64_t blocks = int64_t{CeilDiv(problem.n, rows)} * splits * token_tiles;
    const int steps = CeilDiv(CeilDiv(problem.k_blocks(), splits), shape.depth);
    Schedule schedule{.quantizes_a = shape.quantizes,
                      .blocks = int(std::min<int64_t>(blocks, 1 << 30)),
                      .stages = std::min(steps, kMaxStages),
                      .tile_rows = shape.tokens,
                      .weight_rows = rows,
                      .splits = splits};
    while (LayoutOf(shape, problem, schedule).shared_bytes > device.SharedBudget(share)) {
      if (--schedule.stages < std::min(2, steps)) return;
    }
    schedule.cost_us = CostUs(shape, problem, device, schedule);
    if (std::ranges::find(schedules, schedule) == schedules.end()) schedules.push_back(schedule);
  };

  for (int splits = 1; splits <= max_splits; splits *= 2) {
    for (const int resident : {1, 2, 3}) {
      // Strips that give each SM `resident` blocks: exactly, or in whole warpgroups.
      const int strips = std::max(1, device.sm_count * resident / splits / token_tiles);
      for (const int multiple : {8, 64}) {
        const int rows = RoundUp(CeilDiv(problem.n, strips), multiple);
        if ((rows > kMaxStreamRows && splits > 1) || (rows < 32 && resident > 1)) continue;
        // With half of shared memory left free, the next kernel can start beside this one.
        for (const int share : {resident, 2 * resident})
          add(splits, std::min(rows, kMaxStreamRows), share);
      }
    }
  }
  if (schedules.empty()) add(1, 64, 1);  // Deep stages of the tallest strips do not fit.
  return schedules;
}

}  // namespace warpkiln::fp8_gemm
