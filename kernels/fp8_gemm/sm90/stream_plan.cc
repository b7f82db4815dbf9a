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
  return std::min(warps / (layout.threads() / 32), device.BlocksThatFit(layout.shared_bytes));
}

float CostUs(StreamShape shape, const Problem& problem, const DeviceFacts& device,
             const Schedule& schedule) {
  const StreamLayout layout = LayoutOf(shape, problem, schedule);
  const int sms = UsableSms(schedule.splits, device), fit = BlocksThatFit(shape, layout, device);
  const int blocks_per_sm = CeilDiv(schedule.blocks, sms), turns = CeilDiv(blocks_per_sm, fit);
  const int k_blocks = CeilDiv(problem.k_blocks(), schedule.splits);
  const double stages_in_turn = double(turns) * CeilDiv(k_blocks, shape.depth);
  const double slices = double(blocks_per_sm) * k_blocks;  // That an SM takes.
  const int quantized = shape.quantizes ? layout.token_rows : 0;

  // Each further tile of tokens reads the weights again, partly from L2.
  const double passes = 1 + 0.243 * (CeilDiv(problem.m, shape.tokens) - 1);
  const double memory = 1.12 * DramUs(passes * problem.n * problem.k, device);
  const double arithmetic =
      slices *
      (layout.consumer_warps / 4 * (0.0741 + 7.52e-4 * shape.tokens) + 0.00736 * quantized);
  const double one_warp = stages_in_turn * (0.131 + shape.depth * (0.0234 + 0.0016 * shape.tokens) +
                                            (shape.quantizes ? 0.198 : 0));
  const double into_one_sm =
      slices * (schedule.weight_rows + layout.token_rows + quantized) * 1.26e-3;
  const double laps = stages_in_turn / schedule.stages;
  const double latency = laps * (shape.quantizes ? 0.672 : 0.589);
  const double stages = Overlapped({memory, arithmetic, one_warp, into_one_sm, latency}, kOverlap) +
                        0.031 * laps + (k_blocks % shape.depth ? 0.113 : 0);

  // The share of the next kernel's blocks that find no room beside this one's.
  const double late = std::clamp(2 - double(fit) * sms / schedule.blocks, 0.0, 1.0);
  double start = 1.06 + 0.0116 * layout.consumer_warps + 1.61 * (turns - 1);
  if (problem.m > shape.tokens) start += 0.00542 * shape.tokens;
  if (shape.quantizes) start += 0.0698 + 0.00868 * quantized * shape.depth;
  start += problem.a_is_16bit && !shape.quantizes ? kQuantizePassUs + 0.176 + 0.0862 * late
                                                  : 0.677 * late;
  const double outputs = double(blocks_per_sm) * schedule.weight_rows * shape.tokens;
  const double finish = schedule.splits > 1 ? 0.173 + 0.0536 * schedule.splits + 1.38e-4 * outputs
                                            : 0.771e-4 * outputs;
  return start + stages + finish;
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
    schedule.leaves_room = 2 * int64_t{schedule.blocks} <=
                           BlocksThatFit(shape, LayoutOf(shape, problem, schedule), device) *
                               UsableSms(splits, device);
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
