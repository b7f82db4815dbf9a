#include "kernels/matmul/plan.h"

#include <map>

#include "kernels/runtime/cost.h"

namespace warpkiln::matmul {
namespace {

// Of the passes that only some schedules need.
double PassesUs(const Problem& problem, const Schedule& schedule, const DeviceFacts& device) {
  const auto pass_us = [&](double bytes) {
    return 1.5 + 1.2 * DramUs(bytes * problem.batch, device);
  };
  const auto copy_us = [&](double rows, Format format) {
    return pass_us(2 * rows * problem.k * SizeOf(format.codes));
  };
  double us = 0;
  if (!schedule.gathers && !problem.b_is_aligned) {
    us += copy_us(problem.n, problem.b_format);
    if (!problem.a_is_aligned && problem.a_format == problem.b_format) {
      us += copy_us(problem.m, problem.a_format);
    }
  }
  // One thread adds all the parts of a sum.
  if (LeavesSums(problem, schedule)) {
    us += 0.5 + 0.15 * (schedule.parts - 1);
    us += pass_us(12.0 * schedule.parts * problem.m * problem.n);
  }
  return us;
}

bool CanShareStaging(const Schedule& x, const Schedule& y) {
  return x.takes_a_as_given == y.takes_a_as_given && x.gathers == y.gathers && x.gates == y.gates &&
         x.scratch_bytes + y.scratch_bytes == 0;
}

// The cost models are fitted to a product that follows its own kind. Constant weights are the sign
// of a decode step, where unlike kernels overlap, and a block goes to whichever SM has room first.
void AddChainCost(const Problem& problem, const DeviceFacts& device, Schedule& schedule) {
  if (device.arch != 90 || problem.m > 64 || problem.experts || problem.b_format.is_mx()) return;
  const int blocks = schedule.blocks, sms = device.sm_count;
  // Blocks that can share an SM pile up on a few, the more so where a grid leaves some half empty.
  if (blocks > sms || 3 * blocks < 2 * sms || schedule.room > 1) schedule.cost_us *= 1.1f;
  if (blocks > sms && blocks < 0.9 * RoundUp(blocks, sms)) schedule.cost_us *= 1.05f;
  // A tile kernel loads no weights before the previous kernel has ended.
  if (schedule.tile_rows >= 64 && problem.m <= 16) schedule.cost_us *= 1.12f;
}

std::span<const Variant> VariantsOf(const Call& call) {
  if (!call.constant_weights) return call.variants;
  thread_local std::map<const Variant*, Table> tables;
  Table& table = tables[call.variants.data()];
  while (table.size() < call.variants.size())
    table.push_back(Amending(AddChainCost, call.variants[table.size()]));
  return table;
}

}  // namespace

Table WithPasses(Table rows) {
  const auto add = [](const Problem& problem, const DeviceFacts& device, Schedule& schedule) {
    schedule.cost_us += PassesUs(problem, schedule, device);
  };
  for (Variant& row : rows) row = Amending(add, row);
  return rows;
}

Plans ChoosePlans(const Call& call, const Problem& problem, const DeviceFacts& device) {
  const auto choose = [&](const Problem& part) {
    return CachedPlan(VariantsOf(call), part, device, call.kernel);
  };
  // With offsets all rows are in use, so tall groups are the surprise. With counts it is short
  // ones.
  const bool masked = call.groups.counts.has_value();
  const int few_rows = masked ? 32 : 64;
  const int most_rows = std::min(problem.max_group_rows, call.likely_group_rows);
  if (problem.experts && !call.groups.row_experts && call.kernel.empty() &&
      most_rows > 2 * few_rows && (masked || problem.m / problem.experts <= few_rows / 2)) {
    Problem few = problem, many = problem;
    few.m = std::min<int64_t>(problem.m, int64_t{problem.experts} * few_rows);
    few.max_group_rows = few_rows;
    many.experts = std::min(problem.experts, problem.m / (few_rows + 1));
    const Plan first = choose(few), second = choose(many);
    // A kernel that finds no group costs about 2 us, which only very unlike tiles make up for.
    if (second.schedule.tile_rows >= (masked ? 2 : 4) * first.schedule.tile_rows &&
        CanShareStaging(first.schedule, second.schedule)) {
      return {first, second, few_rows};
    }
  }
  return {choose(problem)};
}

std::vector<Plan> AllPlans(const Call& call, const DeviceFacts& device) {
  if (!call.has_work()) return {};
  return warpkiln::AllPlans(VariantsOf(call), Describe(call), device);
}

}  // namespace warpkiln::matmul
