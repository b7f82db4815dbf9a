#include "kernels/ssu/ssu.h"

#include <pybind11/stl.h>

#include "kernels/ssu/plan.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

// The arguments come in the order of the members.
SelectiveStateUpdateArgs ToArgs(const py::args& values) {
  size_t next = 0;
  const auto take = [&](auto convert, const char* name) { return convert(values[next++], name); };
  return {
      .state = take(View, "state"),
      .x = take(View, "x"),
      .dt = take(View, "dt"),
      .A = take(View, "A"),
      .B = take(View, "B"),
      .C = take(View, "C"),
      .out = take(View, "out"),
      .D = take(OptionalView, "D"),
      .z = take(OptionalView, "z"),
      .dt_bias = take(OptionalView, "dt_bias"),
      .dt_softplus = take(Flag, "dt_softplus"),
      .state_batch_indices = take(OptionalView, "state_batch_indices"),
      .dst_state_batch_indices = take(OptionalView, "dst_state_batch_indices"),
      .pad_slot_id = take(Integer, "pad_slot_id"),
      .disable_state_update = take(Flag, "disable_state_update"),
      .state_scale = take(OptionalView, "state_scale"),
      .rand_seed = take(OptionalView, "rand_seed"),
      .cu_seqlens = take(OptionalView, "cu_seqlens"),
      .num_accepted_tokens = take(OptionalView, "num_accepted_tokens"),
      .intermediate_states_buffer = take(OptionalView, "intermediate_states_buffer"),
      .intermediate_state_scales = take(OptionalView, "intermediate_state_scales"),
      .intermediate_state_indices = take(OptionalView, "intermediate_state_indices"),
      .retrieve_parent_token = take(OptionalView, "retrieve_parent_token"),
      .batch_invariant = take(Flag, "batch_invariant"),
      .kernel = KernelName(values[next]),
  };
}

bool Run(const py::args& values) {
  const SelectiveStateUpdateArgs args = ToArgs(values);
  return RunOrValidate(SelectiveStateUpdate, args, args.state.device);
}

// (label, cost in microseconds) of each way to run the call on `device`. The tensors may be on the
// CPU.
std::vector<std::pair<std::string, float>> Plans(const DeviceFacts& device,
                                                 const py::args& values) {
  const SelectiveStateUpdateArgs args = ToArgs(values);
  Validate(args);
  std::vector<std::pair<std::string, float>> plans;
  if (args.out.numel() == 0) return plans;
  const ssu::Problem problem = ssu::Describe(ssu::MakeOperands(args), args.batch_invariant);
  for (const auto& plan : AllPlans(ssu::Variants(), problem, device)) {
    plans.emplace_back(plan.Label(), plan.schedule.cost_us);
  }
  return plans;
}

}  // namespace

void BindSsu(py::module_& module) {
  module.def("selective_state_update", &Run);
  module.def("selective_state_update_kernels", &SelectiveStateUpdateKernels);
  module.def("selective_state_update_plans", &Plans);
}

}  // namespace warpkiln::binding
