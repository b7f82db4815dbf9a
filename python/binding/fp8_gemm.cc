#include "kernels/fp8_gemm/fp8_gemm.h"

#include <pybind11/stl.h>

#include "kernels/fp8_gemm/plan.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

Fp8GemmArgs ToArgs(py::handle a, py::handle b, py::handle a_scale, py::handle b_scale,
                   py::handle bias, py::handle out, py::handle batch_invariant, py::handle kernel) {
  return {.a = View(a, "a"),
          .b = View(b, "b"),
          .a_scale = OptionalView(a_scale, "a_scale"),
          .b_scale = OptionalView(b_scale, "b_scale"),
          .bias = OptionalView(bias, "bias"),
          .out = View(out, "out"),
          .batch_invariant = Flag(batch_invariant, "batch_invariant"),
          .kernel = KernelName(kernel)};
}

bool Dense(py::handle a, py::handle b, py::handle a_scale, py::handle b_scale, py::handle bias,
           py::handle out, py::handle batch_invariant, py::handle kernel,
           py::handle constant_weights) {
  Fp8GemmArgs args = ToArgs(a, b, a_scale, b_scale, bias, out, batch_invariant, kernel);
  args.constant_weights = Flag(constant_weights, "constant_weights");
  py::object workspace;
  args.workspace = LazyWorkspace(out, workspace);
  return RunOrValidate(Fp8Gemm, args, args.a.device);
}

bool Grouped(py::handle a, py::handle b, py::handle a_scale, py::handle b_scale, py::handle bias,
             py::handle out, py::handle batch_invariant, py::handle kernel, py::handle offsets,
             py::handle counts) {
  Fp8GroupedGemmArgs args{ToArgs(a, b, a_scale, b_scale, bias, out, batch_invariant, kernel),
                          OptionalView(offsets, "offsets"), OptionalView(counts, "counts")};
  py::object workspace;
  args.workspace = LazyWorkspace(out, workspace);
  return RunOrValidate(Fp8GroupedGemm, args, args.a.device);
}

// (label, cost in microseconds) of each way to run a call on `device`. The tensors may be on the
// CPU.
std::vector<std::pair<std::string, float>> Plans(const DeviceFacts& device, py::handle a,
                                                 py::handle b, py::handle a_scale,
                                                 py::handle b_scale, py::handle bias,
                                                 py::handle out, py::handle batch_invariant,
                                                 py::handle offsets, py::handle counts) {
  const Fp8GemmArgs args = ToArgs(a, b, a_scale, b_scale, bias, out, batch_invariant, py::none());
  const Groups groups{OptionalView(offsets, "offsets"), OptionalView(counts, "counts")};
  groups ? Validate(Fp8GroupedGemmArgs{args, groups.offsets, groups.counts}) : Validate(args);
  std::vector<std::pair<std::string, float>> plans;
  if (args.out.numel() == 0) return plans;
  for (const auto& plan :
       AllPlans(fp8_gemm::Variants(), fp8_gemm::Describe(args, groups), device)) {
    plans.emplace_back(plan.Label(), plan.schedule.cost_us);
  }
  return plans;
}

}  // namespace

void BindFp8Gemm(py::module_& module) {
  module.def("fp8_gemm", &Dense);
  module.def("fp8_grouped_gemm", &Grouped);
  module.def("fp8_gemm_kernels", &Fp8GemmKernels);
  module.def("fp8_gemm_plans", &Plans);
}

}  // namespace warpkiln::binding
