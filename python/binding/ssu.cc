// Mamba's state update, its replay and its scan. They share a file, since each file compiles
// pybind11.
#include "kernels/ssu/ssu.h"

#include <pybind11/stl.h>

#include "kernels/selective_scan/plan.h"
#include "kernels/ssu/plan.h"
#include "kernels/state_replay/state_replay.h"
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
  py::object workspace;
  SelectiveStateUpdateArgs args = ToArgs(values);
  if (args.cu_seqlens) args.workspace = LazyWorkspace(values[0], workspace);
  return RunOrValidate(SelectiveStateUpdate, args, args.state.device);
}

// (label, cost in microseconds) of each way to run a call.
using LabelledCosts = std::vector<std::pair<std::string, float>>;

LabelledCosts CostsOf(const auto& plans) {
  LabelledCosts costs;
  for (const auto& plan : plans) costs.emplace_back(plan.Label(), plan.schedule.cost_us);
  return costs;
}

// The tensors may be on the CPU.
LabelledCosts Plans(const DeviceFacts& device, const py::args& values) {
  const SelectiveStateUpdateArgs args = ToArgs(values);
  Validate(args);
  if (args.out.numel() == 0) return {};
  const ssu::Problem problem = ssu::Describe(ssu::MakeOperands(args), args.batch_invariant);
  return CostsOf(AllPlans(ssu::Variants(), problem, device));
}

SelectiveScanArgs ToScanArgs(const py::args& values) {
  size_t next = 0;
  const auto take = [&](auto convert, const char* name) { return convert(values[next++], name); };
  const auto limit = [](py::handle value, const char*) { return value.cast<float>(); };
  const auto size = [](py::handle value, const char* name) {
    return value.is_none() ? std::nullopt : std::optional(Integer(value, name));
  };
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
      .dt_min = take(limit, "dt_limit"),
      .dt_max = take(limit, "dt_limit"),
      .state_batch_indices = take(OptionalView, "state_batch_indices"),
      .dst_state_batch_indices = take(OptionalView, "dst_state_batch_indices"),
      .pad_slot_id = take(Integer, "pad_slot_id"),
      .cu_seqlens = take(OptionalView, "cu_seqlens"),
      .has_initial_state = take(OptionalView, "has_initial_state"),
      .chunk_state_indices = take(OptionalView, "chunk_state_indices"),
      .chunk_size = take(size, "chunk_size"),
      .kernel = KernelName(values[next]),
  };
}

bool RunScan(const py::args& values) {
  py::object workspace;
  SelectiveScanArgs args = ToScanArgs(values);
  args.workspace = LazyWorkspace(values[0], workspace);
  return RunOrValidate(SelectiveScan, args, args.state.device);
}

LabelledCosts ScanPlans(const DeviceFacts& device, const py::args& values) {
  using namespace selective_scan;
  const SelectiveScanArgs args = ToScanArgs(values);
  Validate(args);
  if (args.out.numel() == 0) return {};
  return CostsOf(AllPlans(Variants(), Describe(MakeOperands(args)), device));
}

bool RunReplay(const py::args& values) {
  size_t next = 0;
  const auto take = [&](auto convert, const char* name) { return convert(values[next++], name); };
  const SelectiveStateReplayArgs args{
      .state = take(View, "state"),
      .x = take(View, "x"),
      .dt = take(View, "dt"),
      .A = take(View, "A"),
      .B = take(View, "B"),
      .C = take(View, "C"),
      .out = take(View, "out"),
      .x_cache = take(View, "x_cache"),
      .dt_cache = take(View, "dt_cache"),
      .B_cache = take(View, "B_cache"),
      .cache_seqlens = take(View, "cache_seqlens"),
      .D = take(OptionalView, "D"),
      .z = take(OptionalView, "z"),
      .dt_bias = take(OptionalView, "dt_bias"),
      .dt_softplus = take(Flag, "dt_softplus"),
      .state_batch_indices = take(OptionalView, "state_batch_indices"),
      .pad_slot_id = take(Integer, "pad_slot_id"),
      .flush = take(OptionalView, "flush"),
  };
  return RunOrValidate(SelectiveStateReplay, args, args.state.device);
}

}  // namespace

void BindSsu(py::module_& module) {
  module.def("selective_state_update", &Run);
  module.def("selective_state_update_kernels", &SelectiveStateUpdateKernels);
  module.def("selective_state_update_plans", &Plans);
  module.def("selective_state_replay", &RunReplay);
  module.def("selective_scan", &RunScan);
  module.def("selective_scan_kernels", &SelectiveScanKernels);
  module.def("selective_scan_plans", &ScanPlans);
}

}  // namespace warpkiln::binding
