// The driver of every product: plan, lay out the workspace, and launch.
#include <cmath>

#include "kernels/common/checks.h"
#include "kernels/common/log.h"
#include "kernels/matmul/finish_sums.h"
#include "kernels/matmul/plan.h"
#include "kernels/matmul/staging.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul {
namespace {

// Everything that a call keeps in its workspace.
class Job {
 public:
  Job(const Call& call, const Problem& problem, const Plans& plans, Arena& arena)
      : call_(call), plans_(plans), staging_(call, problem, plans.first.schedule, arena) {
    lists_.few_rows = plans.few_rows;
    for (int i = 0; i < kernels(); ++i) {
      Problem own = problem;
      own.max_group_rows = MaxGroupRows(i, problem);
      RowTiles& tiles = lists_.tiles[i] = {problem.m, plan(i).schedule.tile_rows};
      if (!call.groups) continue;
      const size_t bytes = RowTileListBytes(own.max_row_tiles(tiles.height));
      tiles.list = static_cast<RowTile*>(arena.Take(bytes));
    }
    run_starts_ = static_cast<int*>(arena.Take(RunStartsBytes(call.groups)));
    if (LeavesSums(problem, plans.first.schedule)) {
      const int layers = problem.batch * plans.first.schedule.parts;
      const int64_t pitch = RoundUp(problem.n, 4), area = problem.m * pitch;
      sums_ = {{arena.Take(layers * area * sizeof(float)), pitch, 1}, layers, area};
    }
  }

  const RowTileLists& lists() const { return lists_; }

  void Launch(Stream stream) const {
    if (call_.groups && !call_.groups.are_listed) {
      LaunchListRowTiles(call_.groups, call_.b.shape[0], lists_, run_starts_, call_.out, stream);
    }
    const Operands all = staging_.Prepare(stream);
    for (int i = 0; i < kernels(); ++i) {
      const auto& [variant, schedule] = plan(i);
      Operands op = all;
      op.max_group_rows = MaxGroupRows(i, all);
      op.row_tiles = lists_.tiles[i];
      if (sums_) op.epilogue = {.out = *sums_};
      NoteKernel(call_.op, variant->name);
      variant->launch(op, schedule, stream);
      if (!sums_) continue;
      op.epilogue = all.epilogue;
      LaunchFinishSums(op, *sums_, stream);
    }
    staging_.Finish(stream);
  }

 private:
  int kernels() const { return plans_.second ? 2 : 1; }
  const Plan& plan(int i) const { return i ? *plans_.second : plans_.first; }
  int MaxGroupRows(int i, const Problem& problem) const {
    return i + 1 < kernels() ? plans_.few_rows : problem.max_group_rows;
  }

  const Call& call_;
  const Plans& plans_;
  Staging staging_;
  RowTileLists lists_;
  int* run_starts_;
  std::optional<MatrixStack> sums_;
};

size_t BytesOf(const Call& call, const Problem& problem, const Plans& plans) {
  Arena measure;
  Job{call, problem, plans, measure};
  return measure.used();
}

// Some memory only buys speed, so a caller that brings too little gets the best kernel that it is
// enough for, if there is one with tensor cores.
void FitWorkspace(const Call& call, const Problem& problem, Plans& plans, size_t& bytes) {
  const size_t given = call.workspace.data ? call.workspace.bytes : 0;
  if (call.workspace.allocate || bytes <= given || !call.kernel.empty()) return;
  std::vector<Plan> all = AllPlans(call, FactsOf(call.a.device));
  std::erase_if(all, [&](const Plan& plan) {
    return std::isinf(plan.schedule.cost_us) || BytesOf(call, problem, {plan}) > given;
  });
  if (all.empty()) return;
  plans = {Cheapest(all)};
  bytes = BytesOf(call, problem, plans);
}

}  // namespace

size_t WorkspaceBytes(const Call& call) {
  CheckOnGpu({"a", call.a});
  if (!call.has_work()) return 0;
  const Problem problem = Describe(call);
  return BytesOf(call, problem, ChoosePlans(call, problem, FactsOf(call.a.device)));
}

RowTileLists ListsOf(const Call& call, void* workspace) {
  if (!call.has_work()) return {};
  const Problem problem = Describe(call);
  Arena arena(workspace);
  return Job(call, problem, ChoosePlans(call, problem, FactsOf(call.a.device)), arena).lists();
}

void Run(const Call& call, Stream stream) {
  CheckOnGpu({"a", call.a});
  if (call.out.numel() == 0) return;
  const DeviceGuard guard(call.a.device);
  if (!call.has_work()) {  // There are no experts.
    if (call.groups.has_padding())
      LaunchListRowTiles(call.groups, 0, {}, nullptr, call.out, stream);
    return;
  }
  const Problem problem = Describe(call);
  Plans plans = ChoosePlans(call, problem, FactsOf(call.a.device));
  size_t bytes = BytesOf(call, problem, plans);
  FitWorkspace(call, problem, plans, bytes);
  Arena arena(Acquire(call.workspace, bytes));
  const Job job(call, problem, plans, arena);
  job.Launch(stream);
}

}  // namespace warpkiln::matmul
