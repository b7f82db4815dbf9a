// The tilings of the mma.sync pipeline, and a model of their time. Its constants were fitted to an
// H100, to rank tilings; only the tensor cores' rate and the memory's follow the chip.
#include <cmath>

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/matmul/sm80/shape.h"
#include "kernels/runtime/cost.h"

namespace warpkiln::sm80 {
namespace {

struct Workload : Problem {
  Encoding encoding;
  bool gathers = false;
};

bool HasOwnKernels(const DeviceFacts& device) { return device.arch >= 90 && device.arch < 120; }

// Cycles for which a 16-bit MMA occupies one of an SM's four tensor cores.
float MmaCycles(const DeviceFacts& device) {
  return HasOwnKernels(device) ? 6.5 : device.arch == 80 ? 8 : 24;
}

constexpr float kCyclesPerUs = 1750;

// From L2 into one SM.
float FillBytesPerUs(const DeviceFacts& device) { return HasOwnKernels(device) ? 90e3 : 45e3; }

float Ranked(float us, const DeviceFacts& device) {
  return HasOwnKernels(device) ? us * kStandIn : us;
}

int Steps(const Workload& work) { return CeilDiv(work.k, work.encoding.depth) * work.planes(); }

int64_t Blocks(Shape shape, const Workload& work, int rows) {
  return int64_t{work.max_row_tiles(shape.tokens)} * work.batch * CeilDiv(work.n, rows);
}

bool Fits(Shape shape, const Workload& work, const DeviceFacts& device, Tiling tiling) {
  return Layout(shape, work.encoding, tiling, work.max_group_rows).shared_bytes <=
         device.SharedBudget(1);
}

// The blocks of that many teams whose registers fit on an SM.
int RegisterRoom(Shape shape, const Encoding& encoding, int teams) {
  const bool small = shape.warp_tokens * shape.warp_rows <= 1024 && !encoding.token_work;
  return 65536 / ((shape.streams() || small ? 128 : 256) * teams * shape.team_threads());
}

float CostUs(Shape shape, const Workload& work, const DeviceFacts& device, Tiling tiling) {
  const Encoding& encoding = work.encoding;
  // Group sizes stay on the GPU, so rows are taken to be spread over the experts at random.
  float matrices = work.batch, row_tiles = float(work.batch) * CeilDiv(work.m, shape.tokens);
  if (work.experts) {
    matrices = std::ceil(work.experts * -std::expm1(-float(work.m) / work.experts));
    row_tiles = std::max(matrices, float(work.m) / shape.tokens + matrices / 2);
  }
  const float tokens = std::min<float>(shape.tokens, float(work.m) * work.batch / row_tiles);
  const int shared_bytes = Layout(shape, encoding, tiling, work.max_group_rows).shared_bytes;
  const int room =
      std::min(RegisterRoom(shape, encoding, tiling.teams), device.BlocksThatFit(shared_bytes));
  const int per_sm = std::ceil(row_tiles * CeilDiv(work.n, tiling.rows) / device.sm_count);

  // One warp's turn, in cycles: of the tensor cores, and for all its other instructions.
  const float down = shape.streams() ? CeilDiv(tiling.rows, 16) : shape.warp_rows / 16;
  const float across = shape.streams() ? std::ceil(tokens / 8) : shape.warp_tokens / 8;
  const float slices = encoding.depth / encoding.mma_depth;
  // Round trips to memory. A lone warp has registers for four chunks at a time.
  const float gathers =
      work.gathers ? tiling.rows * encoding.weight_bytes() / (shape.streams() ? 2048.f : 512.f) : 0;
  const float tensor = slices * down * across * MmaCycles(device);
  const float other =
      126 + 100 * gathers / shape.warps() +
      slices * (down * (1 + 4 * encoding.weight_work) + across * (1 + 2 * encoding.token_work));
  const float stage_bytes = tiling.rows * encoding.weight_bytes() + tokens * encoding.token_bytes();

  // The time of that many blocks side by side on an SM. Lone warps that finish early leave it to
  // the others, but a single wave that gathers waits for memory and not for the SM.
  const bool drifts = work.gathers && per_sm > 2;
  const float turns = shape.streams() && (!work.gathers || drifts)
                          ? float(Steps(work)) / tiling.teams
                          : CeilDiv(Steps(work), tiling.teams);
  const auto wave_us = [&](int blocks) {
    const float teams = blocks * tiling.teams, warps = teams * shape.warps();
    const float alone = (600 + tensor + 1.22f * other) / kCyclesPerUs + gathers / shape.warps();
    const float busy = warps / 4 * (0.86f * tensor + 0.96f * other) / kCyclesPerUs;
    const float turn = Overlapped({alone, busy, teams * stage_bytes / FillBytesPerUs(device)});
    const float ends = drifts ? 0 : 0.375f + 0.118f * warps + 2e-4f * tokens * tiling.rows;
    return blocks ? turns * turn + ends : 0;
  };
  // Unless the next kernel fits beside this one, its blocks crowd onto the SMs that free up first.
  const bool next_fits = room >= 2 * per_sm;
  const int blocks = next_fits ? per_sm : std::max(per_sm, room);
  // Many such waves drift apart. Their ends are then hidden, but the last leaves the GPU half
  // empty.
  const float tail_us = drifts ? 2 + 1.5f * wave_us(std::min(room, per_sm)) : 0;
  const float compute_us = blocks / room * wave_us(room) + wave_us(blocks % room) + tail_us;
  const float memory_us = DramUs(matrices * work.n * work.k * encoding.weight_bits / 8, device);
  return (next_fits ? 1 : 1.3f) + Overlapped({compute_us, 0.79f * memory_us}, 1.5);
}

const char* Refusal(Shape shape, const Workload& work, const DeviceFacts& device) {
  if (device.arch < 80) return "it needs an sm_80 GPU or a later one";
  if (Blocks(shape, work, shape.rows) > kMaxExtent) return "the result has too many tiles";
  if (!Fits(shape, work, device, {shape.rows, 1})) return "the GPU has too little shared memory";
  return nullptr;
}

void AddSchedules(Shape shape, const Workload& work, const DeviceFacts& device,
                  std::vector<Schedule>& schedules) {
  const int most_teams = work.batch_invariant ? 1 : std::clamp(Steps(work), 1, shape.max_teams);
  // Reading weights where they lie can beat copying them for any chip's own kernels. And a batch
  // of small products would leave most of their tiles empty.
  const bool is_small = work.batch > 1 && work.m <= shape.tokens && work.n <= shape.rows;
  const bool competes = (work.gathers || is_small) && shape.streams() && !work.batch_invariant;
  for (int rows = shape.rows; rows >= 8; rows -= 8) {
    for (int teams = 1; teams <= most_teams && Fits(shape, work, device, {rows, teams});
         teams *= 2) {
      const float us = CostUs(shape, work, device, {rows, teams});
      schedules.push_back({.cost_us = competes ? us : Ranked(us, device),
                           .blocks = int(Blocks(shape, work, rows)),
                           .stages = kStages,
                           .tile_rows = shape.tokens,
                           .weight_rows = rows,
                           .teams = teams,
                           .gathers = work.gathers});
    }
    // Narrower tiles only help to fill the GPU.
    if (!shape.streams() || Blocks(shape, work, rows) > 4 * device.sm_count) break;
  }
}

}  // namespace

Variant PipelineVariant(const char* prefix, Shape shape, Encoding (*encoding_of)(const Problem&),
                        matmul::LaunchFunction launch) {
  const auto refusal = [=](const Problem& problem, const DeviceFacts& device) {
    return Refusal(shape, {problem, encoding_of(problem)}, device);
  };
  const auto list = [=](const Problem& problem, const DeviceFacts& device) {
    std::vector<Schedule> schedules;
    for (const bool gathers : {false, true}) {
      if (gathers ? problem.b_is_aligned : !problem.can_align_b()) continue;
      AddSchedules(shape, {problem, encoding_of(problem), gathers}, device, schedules);
    }
    return schedules;
  };
  return {Concat(prefix, "_", shape.tokens, "x", shape.rows), refusal, list, launch};
}

float PassUs(float bytes, const DeviceFacts& device) {
  return Ranked(2 + 1.11 * DramUs(bytes, device), device);
}

}  // namespace warpkiln::sm80
