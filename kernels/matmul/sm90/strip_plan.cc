// The schedules of a kernel whose blocks each stream one strip of b past a few rows of a.
#include "kernels/matmul/sm90/hopper.h"
#include "kernels/matmul/sm90/tile_shape.h"

namespace warpkiln::matmul {

const char* StripRefusal(int tokens, const Problem& problem, const DeviceFacts& device) {
  constexpr int kMaxGridSide = 65535;
  if (problem.experts) return "it serves no groups";
  if (problem.m > kMaxGridSide * tokens) return "M is too large for its grid";
  if (problem.batch > kMaxGridSide) return "the batch is too large for its grid";
  return HopperRefusal(problem, device);
}

std::vector<Schedule> StripSchedules(const Problem& problem, const DeviceFacts& device,
                                     const Schedule& common, int steps, int depth,
                                     const std::function<int(Schedule&)>& complete) {
  constexpr int kMaxStages = 32;
  const int64_t token_tiles = int64_t{problem.batch} * CeilDiv(problem.m, common.tile_rows);
  const int least_multiple = problem.b_is_kn ? kKnBox : CanPair(problem) ? 16 : 8;
  std::vector<Schedule> schedules;
  // For a block that has 1 / share of an SM's shared memory.
  const auto add = [&](int rows, int splits, int parts, int share) {
    const int stages = CeilDiv(CeilDiv(steps, splits * parts), depth);
    Schedule s = common;
    s.blocks = std::min<int64_t>(token_tiles * CeilDiv(problem.n, rows) * splits * parts, 1 << 30);
    s.stages = std::min(stages, kMaxStages), s.weight_rows = rows, s.splits = splits,
    s.parts = parts;
    s.gates = CanPair(problem) && parts == 1 && !problem.b_has_row_scales;
    while (complete(s) > device.SharedBudget(share)) {
      if (--s.stages < std::min(2, stages)) return;
    }
    s.prefetch_bytes = PrefetchBytes(
        problem, 2 * int64_t{s.blocks} <= s.room * UsableSms(splits, device), 4'000'000);
    schedules.push_back(s);
  };

  for (const int splits : {1, 2, 3, 4, 6, kMaxSplits}) {
    if (splits > (problem.batch_invariant ? 1 : steps)) break;
    for (const int resident : {1, 2, 3}) {
      // Strips that give each SM `resident` blocks: exactly, or in whole warpgroups.
      const int strips =
          std::max<int64_t>(1, UsableSms(splits, device) * resident / splits / token_tiles);
      for (const int multiple : {least_multiple, 64}) {
        const int rows = RoundUp(CeilDiv(problem.n, strips), multiple);
        if ((rows > kMaxStripRows && splits > 1) || (rows < 32 && resident > 1)) continue;
        // With half of shared memory left free, the next kernel can start beside this one.
        for (const int share : {resident, 2 * resident}) {
          add(std::min(rows, kMaxStripRows), splits, 1, share);
        }
      }
    }
  }
  for (const int most_rows : {128, std::max(least_multiple, 32)}) {
    const int rows = std::min(RoundUp(problem.n, least_multiple), most_rows);
    const int parts = PartsOfLongK(problem, token_tiles * CeilDiv(problem.n, rows), steps, device);
    for (const int share : {1, 2, 3, 4}) {
      if (parts) add(rows, 2, parts, share);
    }
  }
  if (schedules.empty()) add(64, 1, 1, 1);  // Deep stages of the tallest strips do not fit.
  return schedules;
}

}  // namespace warpkiln::matmul
