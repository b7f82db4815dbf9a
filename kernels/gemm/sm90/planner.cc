// The schedules of the Hopper kernels, and what each would cost in microseconds. The constants
// are fitted to an H100, with M from 1 to 4096, by the method of docs/tuning.md.
#include <cmath>

#include "kernels/gemm/sm90/shapes.h"
#include "kernels/runtime/cost.h"

namespace warpkiln::gemm::hopper {
namespace {

constexpr int kMaxStages = 32;
constexpr int kMaxGridSide = 65535;

double Bytes(const Problem& problem) {
  const double elements =
      double(problem.n) * problem.k + double(problem.m) * (problem.k + problem.n);
  return 2 * elements * problem.batch;
}

int64_t TileCount(const Problem& problem, int cols, int pair) {
  return int64_t{problem.batch} * RoundUp(CeilDiv(problem.m, TileLayout::kRows), pair) *
         CeilDiv(problem.n, cols);
}

float TileCost(const Problem& problem, const DeviceFacts& device, const Schedule& schedule) {
  const int cols = schedule.tile_cols, steps = CeilDiv(problem.k, kStep);
  const double tiles = TileCount(problem, cols, schedule.pair_m), width = cols / 256.0;
  const double turns = std::ceil(tiles / schedule.blocks), mean_turns = tiles / device.sm_count;
  // Weights along N come in whole boxes, and then a narrower tile is no quicker.
  const double paid_width = WeightBytes(cols, problem.b_is_kn) / (256.0 * kRowBytes);
  // Idle SMs in the last turn leave power, and so a higher clock, to the others.
  const double products = std::lerp(turns, mean_turns, 0.317) * steps * (0.03 + 0.668 * paid_width);
  // Boxes along N that do not start at a multiple of their width straddle L2's lines.
  const double b_lines = WeightBytes(cols, problem.b_is_kn) / kRowBytes *
                         (problem.b_is_kn && cols % kBoxCols ? 2.55 : 1) / schedule.pair_m;
  const double l2 =
      mean_turns * steps * (std::min(problem.m, TileLayout::kRows) + b_lines) * 1.1e-3;
  return 2.25 + 1.42 * turns * width +
         Overlapped({1.05 * DramUs(Bytes(problem), device), products, l2, 0.165 * turns * steps});
}

float StreamCost(int tokens, const Problem& problem, const DeviceFacts& device,
                 const Schedule& schedule) {
  const StreamLayout layout(tokens, problem.b_is_kn, schedule);
  const bool splits = schedule.splits > 1;
  const int blocks_per_sm = CeilDiv(schedule.blocks, UsableSms(schedule.splits, device));
  const int fit = std::min(device.BlocksThatFit(layout.shared_bytes()),
                           65536 / (layout.threads() * (tokens / 2 + 32)));
  const int turns = CeilDiv(blocks_per_sm, fit);
  const double steps = CeilDiv(CeilDiv(problem.k, kStep), schedule.splits);
  const int lines = std::min(problem.m, tokens) + layout.stage_bytes / kRowBytes - tokens;

  const double one_sm = blocks_per_sm * steps * lines * 1.1e-3;
  const double l2 = schedule.blocks * steps * lines * 1.2e-5;
  const double products = blocks_per_sm * steps * layout.consumer_warps() * (64 + tokens) * 2e-4;
  const double one_warp = turns * steps * (0.152 + 1.7e-4 * tokens);
  const double latency = turns * steps / schedule.stages * 0.88;

  const bool next_kernel_fits = fit / 2 >= blocks_per_sm;
  const double start = 1.75 + (next_kernel_fits ? 0 : 0.41) + 1.92 * (turns - 1);
  const double outputs = double(blocks_per_sm) * layout.cols * tokens;
  const double finish = splits ? 0.17 + outputs * 1.7e-4 : outputs * 0.4e-4;
  return start + finish +
         Overlapped(
             {1.11 * DramUs(Bytes(problem), device), one_sm, l2, products, one_warp, latency});
}

}  // namespace

const char* TileRefusal(const Problem& problem, const DeviceFacts& device) {
  if (device.arch != 90) return "it needs an sm_90 GPU";
  return problem.k == 0 ? "K is 0" : nullptr;
}

std::vector<Schedule> TileSchedules(int cols, const Problem& problem, const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  for (int pair = 1; pair <= (problem.m > TileLayout::kRows ? 2 : 1); ++pair) {
    Schedule schedule{
        .needs = Needs::kAligned,
        .blocks =
            int(std::min<int64_t>(TileCount(problem, cols, pair), device.sm_count / pair * pair)),
        .stages = kMaxStages,
        .tile_cols = cols,
        .pair_m = pair,
    };
    while (TileLayout(problem.b_is_kn, schedule).shared_bytes() > device.SharedBudget(1)) {
      --schedule.stages;
    }
    schedule.cost_us = TileCost(problem, device, schedule);
    schedules.push_back(schedule);
  }
  return schedules;
}

const char* StreamRefusal(int tokens, const Problem& problem, const DeviceFacts& device) {
  if (problem.m > kMaxGridSide * tokens) return "M is too large for its grid";
  if (problem.batch > kMaxGridSide) return "the batch is too large for its grid";
  return TileRefusal(problem, device);
}

std::vector<Schedule> StreamSchedules(int tokens, const Problem& problem,
                                      const DeviceFacts& device) {
  const int64_t token_tiles = int64_t{problem.batch} * CeilDiv(problem.m, tokens);
  const int steps = CeilDiv(problem.k, kStep);
  std::vector<Schedule> schedules;
  const auto add = [&](int cols, int splits, int share) {
    const int64_t blocks = token_tiles * CeilDiv(problem.n, cols) * splits;
    const int steps_each = CeilDiv(steps, splits);
    Schedule schedule{.needs = Needs::kAligned,
                      .blocks = int(std::min<int64_t>(blocks, 1 << 30)),
                      .stages = std::min(steps_each, kMaxStages),
                      .tile_cols = cols,
                      .splits = splits};
    while (StreamLayout(tokens, problem.b_is_kn, schedule).shared_bytes() >
           device.SharedBudget(share)) {
      if (--schedule.stages < std::min(2, steps_each)) return;
    }
    schedule.cost_us = StreamCost(tokens, problem, device, schedule);
    if (std::ranges::find(schedules, schedule) == schedules.end()) schedules.push_back(schedule);
  };

  for (const int splits : {1, 2, 3, 4, 6, 8}) {
    if (splits > steps) break;
    for (const int resident : {1, 2, 3}) {
      // Strips that give each SM `resident` blocks: exactly, or in whole warpgroups.
      const int strips = std::max<int64_t>(1, device.sm_count * resident / splits / token_tiles);
      for (const int multiple : {problem.b_is_kn ? kBoxCols : 8, 64}) {
        const int cols = RoundUp(CeilDiv(problem.n, strips), multiple);
        if ((cols > StreamLayout::kMaxCols && splits > 1) || (cols < 32 && resident > 1)) continue;
        // With half of shared memory left free, the next kernel can start beside this one.
        for (const int share : {resident, 2 * resident}) {
          add(std::min(cols, StreamLayout::kMaxCols), splits, share);
        }
      }
    }
  }
  return schedules;
}

}  // namespace warpkiln::gemm::hopper
