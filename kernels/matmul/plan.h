// From a problem to the kernels that serve it. Pure functions: none touches a GPU.
#pragma once

#include "kernels/matmul/call.h"

namespace warpkiln::matmul {

using Plan = warpkiln::Plan<Variant>;

// Whether the kernel leaves float32 sums in the workspace, for a small kernel to finish.
inline bool LeavesSums(const Problem& problem, const Schedule& schedule) {
  return schedule.parts > 1 || (IsGated(problem.activation) && !schedule.gates);
}

// The rows, with the kernels around each one added to its costs.
Table WithPasses(Table rows);

struct Plans {
  Plan first;
  // Group sizes stay on the GPU. Where no one tile suits all that are possible, `first` takes the
  // groups of at most `few_rows` rows, and this one the others.
  std::optional<Plan> second;
  int few_rows = 0;
};

Plans ChoosePlans(const Call& call, const Problem& problem, const DeviceFacts& device);

// Every way to serve a valid call with one kernel, for tests and tuning.
std::vector<Plan> AllPlans(const Call& call, const DeviceFacts& device);

}  // namespace warpkiln::matmul
