#include "kernels/matmul/sm100/planner.h"

#include <cmath>
#include <string_view>

#include "kernels/build_config.h"
#include "kernels/matmul/row_tiles.h"

namespace warpkiln::sm100 {
namespace {

constexpr int kLeastStages = 2;

bool IsBuiltFor(int arch) {
  const auto has = [](std::string_view name) {
    return std::string_view(WARPKILN_ARCHS).find(name) != name.npos;
  };
  if (arch == 100) return has("sm_100a") || has("sm_100f");
  if (arch == 103) return has("sm_103a") || has("sm_103f") || has("sm_100f");
  return arch == 110 && (has("sm_110a") || has("sm_110f"));
}

// Group sizes stay on the GPU, so the rows are taken to be spread evenly.
int UsedExperts(const Problem& problem) { return std::clamp(problem.experts, 1, problem.m); }

// Clusters of four leave some SMs of each processing cluster unused.
int ClustersAtOnce(int cluster, const DeviceFacts& device) {
  return std::max(1, (cluster > 2 ? device.sm_count * 7 / 8 : device.sm_count) / cluster);
}

int64_t MostTiles(const Problem& problem, int tokens, int weight_rows) {
  return int64_t{problem.batch} * CeilDiv(problem.n, weight_rows) * problem.max_row_tiles(tokens);
}

// With as many stages as fit.
std::optional<Layout> DeepestLayout(SpanShape shape, int tokens, int splits,
                                    const DeviceFacts& device) {
  for (int stages = shape.max_stages; stages >= kLeastStages; --stages) {
    const Layout layout(shape, tokens, splits, stages);
    if (layout.shared_bytes() <= device.SharedBudget(1)) return layout;
  }
  return std::nullopt;
}

double BusiestSmCycles(SpanShape shape, const Problem& problem, const Layout& layout, int across,
                       const DeviceFacts& device) {
  // Groups differ, so one that is half as large again should need no further tile.
  const double rows =
      std::min<double>(problem.max_group_rows, 1.5 * problem.m / UsedExperts(problem));
  const double tiles_per_group = std::ceil(rows / layout.tokens);
  const double tokens = std::min<double>(layout.tokens, RoundUp(int64_t(rows), kChunk));
  const double tiles = tiles_per_group * UsedExperts(problem) * problem.batch *
                       CeilDiv(problem.n, across * kWeightRows);
  const double waves = std::ceil(tiles / ClustersAtOnce(layout.splits * across, device));
  // Two pairs share their loads of tokens.
  const int loaded_bytes =
      layout.tokens_offset + (layout.stage_bytes - layout.tokens_offset) / CeilDiv(across, 2);

  constexpr double kLatency = 1500, kStoreToken = 8, kExchange = 900;
  const double span = std::max<double>({shape.least_cycles, tokens * shape.cycles_per_token,
                                        LoadCycles(loaded_bytes), kLatency / layout.stages});
  const int spans = CeilDiv(CeilDiv(problem.k, shape.depth), layout.splits);
  // A split tile has a block to itself, so nothing overlaps its start or its end.
  const double ends = layout.splits > 1 ? waves * (kLatency + kExchange) : kLatency;
  return waves * spans * span + ends + tokens * kStoreToken;
}

}  // namespace

const char* Refusal(SpanShape shape, const Problem& problem, const DeviceFacts& device) {
  if (!IsBuiltFor(device.arch))
    return "it needs an sm_100, sm_103 or sm_110 GPU, and a build for it";
  if (Layout(shape, kChunk, 1, kLeastStages).shared_bytes() > device.SharedBudget(1)) {
    return "the GPU has too little shared memory";
  }
  if (problem.k == 0) return "K is 0";
  return problem.can_align_b() ? nullptr : "the rows of b must be contiguous and 16-byte aligned";
}

float CostUs(SpanShape shape, const Problem& problem, const DeviceFacts& device, double cycles) {
  constexpr double kCyclesPerUs = 1800, kLaunchUs = 1;
  const double weights =
      double(UsedExperts(problem)) * problem.batch * problem.n * problem.k / shape.depth;
  const double dram_us =
      weights * shape.weight_dram_bytes / (850. * std::max(device.dram_gb_per_s, 1));
  const double sm_us = cycles / kCyclesPerUs;
  return kLaunchUs + std::max(dram_us, sm_us) + std::min(dram_us, sm_us) / 8;
}

std::vector<Schedule> Schedules(SpanShape shape, const Problem& problem,
                                const DeviceFacts& device) {
  std::vector<Schedule> schedules;
  for (const int tokens : {16, 32, 64, 128, 192}) {
    if (tokens > shape.max_tokens) break;
    const int64_t tiles = MostTiles(problem, tokens, kWeightRows);
    // Not 3: a warp's chunks would have different owners, and it would wait before it had sent all.
    for (const int splits : {1, 2, 4}) {
      const bool idles = tiles * splits <= 2 * device.sm_count && tokens <= 64;
      if (splits > 1 &&
          !(!problem.batch_invariant && idles && splits <= CeilDiv(problem.k, shape.depth)))
        break;
      const std::optional<Layout> layout = DeepestLayout(shape, tokens, splits, device);
      if (!layout) continue;
      const int blocks = splits > 1 ? tiles * splits : std::min<int64_t>(tiles, device.sm_count);
      const double cycles = BusiestSmCycles(shape, problem, *layout, 1, device);
      schedules.push_back({.cost_us = CostUs(shape, problem, device, cycles),
                           .blocks = blocks,
                           .stages = layout->stages,
                           .tile_rows = tokens,
                           .weight_rows = kWeightRows,
                           .splits = splits});
    }
    if (tokens >= problem.max_group_rows) break;
  }
  return schedules;
}

std::vector<Schedule> PairSchedules(SpanShape shape, const Problem& problem,
                                    const DeviceFacts& device) {
  constexpr double kClusterBarriers = 600;
  std::vector<Schedule> schedules;
  for (const int tokens : {64, 128, 192, 256}) {
    const std::optional<Layout> layout = DeepestLayout(shape, tokens, 1, device);
    if (tokens > shape.max_tokens || !layout) break;
    for (const int across : {2, 4}) {
      if (across > 2 && problem.n <= 2 * kWeightRows) break;
      const int64_t tiles = MostTiles(problem, tokens, across * kWeightRows);
      const int clusters = std::min<int64_t>(tiles, ClustersAtOnce(across, device));
      const double cycles = BusiestSmCycles(shape, problem, *layout, across, device);
      schedules.push_back({.cost_us = CostUs(shape, problem, device, cycles + kClusterBarriers),
                           .blocks = clusters * across,
                           .stages = layout->stages,
                           .tile_rows = tokens,
                           .weight_rows = across * kWeightRows});
    }
    if (tokens >= problem.max_group_rows) break;
  }
  return schedules;
}

}  // namespace warpkiln::sm100
