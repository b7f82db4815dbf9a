// An op's table of kernel variants, and the choice among them.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "kernels/common/fail.h"
#include "kernels/common/tensor.h"
#include "kernels/runtime/device_facts.h"

namespace warpkiln {

// One compiled kernel.
//   Problem:  all that the choice depends on. It holds no pointer and no padding.
//   Schedule: the kernel's run-time settings, with `float cost_us` and `std::string Label()`.
//   Operands: what a launch needs.
template <class ProblemT, class ScheduleT, class Operands>
struct Variant {
  using Problem = ProblemT;
  using Schedule = ScheduleT;

  std::string name;
  // Why it cannot serve the problem, or null if it can.
  const char* (*refusal)(const Problem&, const DeviceFacts&);
  // The ways in which it can serve the problem, with their costs. At least one.
  std::vector<Schedule> (*schedules)(const Problem&, const DeviceFacts&);
  void (*launch)(const Operands&, const Schedule&, Stream);
  // Variants that earlier releases had. `kernel` still takes their names, and this one runs.
  std::vector<std::string> replaces = {};
};

template <class V>
struct Plan {
  const V* variant;
  typename V::Schedule schedule;

  // Forces this very plan when given as `kernel`. For tests and tuning: labels are not stable.
  std::string Label() const { return variant->name + ":" + schedule.Label(); }
};

template <class V>
std::vector<std::string> VariantNames(std::span<const V> table) {
  std::vector<std::string> names;
  for (const V& variant : table) names.push_back(variant.name);
  return names;
}

// The row that `kernel`, a name or a plan's label, refers to.
template <class V>
const V& FindVariant(std::span<const V> table, std::string_view kernel) {
  const std::string_view name = kernel.substr(0, kernel.find(':'));
  for (const V& variant : table) {
    if (variant.name == name || std::ranges::count(variant.replaces, name)) return variant;
  }
  std::string names;
  for (const V& variant : table) names += (names.empty() ? "" : ", ") + variant.name;
  Fail<ValueError>("kernel is '", kernel, "', expected one of: ", names);
}

// Every plan of every variant that can serve the problem.
template <class V>
std::vector<Plan<V>> AllPlans(std::span<const V> table, const typename V::Problem& problem,
                              const DeviceFacts& device) {
  std::vector<Plan<V>> plans;
  for (const V& variant : table) {
    if (variant.refusal(problem, device)) continue;
    for (const auto& schedule : variant.schedules(problem, device)) {
      plans.push_back({&variant, schedule});
    }
  }
  return plans;
}

template <class V>
Plan<V> Cheapest(const std::vector<Plan<V>>& plans) {
  return std::ranges::min(plans, {}, [](const Plan<V>& plan) { return plan.schedule.cost_us; });
}

// The cheapest plan, or the cheapest of those that `kernel` names if it is not empty.
template <class V>
Plan<V> ChoosePlan(std::span<const V> table, const typename V::Problem& problem,
                   const DeviceFacts& device, std::string_view kernel) {
  if (!kernel.empty()) {
    table = {&FindVariant(table, kernel), 1};
    if (const char* reason = table[0].refusal(problem, device)) {
      Fail<ValueError>("kernel '", kernel, "' cannot serve this call: ", reason);
    }
  }
  std::vector<Plan<V>> plans = AllPlans(table, problem, device);
  if (plans.empty()) FailForArch(device.ArchName());
  if (kernel.find(':') != kernel.npos) {
    std::erase_if(plans, [&](const Plan<V>& plan) { return plan.Label() != kernel; });
    if (plans.empty()) Fail<ValueError>("kernel '", kernel, "' names no schedule for this call");
  }
  return Cheapest(plans);
}

// ChoosePlan, remembered: a model repeats a few problems, and planning costs more than a launch.
// Tables of the same type V must differ in their problems.
template <class V>
Plan<V> CachedPlan(std::span<const V> table, const typename V::Problem& problem,
                   const DeviceFacts& device, std::string_view kernel) {
  static_assert(std::has_unique_object_representations_v<typename V::Problem>);
  constexpr size_t kCapacity = 4096;
  thread_local std::unordered_map<std::string, Plan<V>> plans;
  thread_local std::string key;
  key.assign(reinterpret_cast<const char*>(&problem), sizeof(problem));
  key.append(reinterpret_cast<const char*>(&device), sizeof(device)).append(kernel);
  const V* const rows = table.data();
  key.append(reinterpret_cast<const char*>(&rows), sizeof(rows));
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() == kCapacity) plans.clear();
  return plans.emplace(key, ChoosePlan(table, problem, device, kernel)).first->second;
}

}  // namespace warpkiln
