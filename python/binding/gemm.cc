#include "kernels/gemm/gemm.h"

#include <pybind11/stl.h>

#include "kernels/gemm/cuinfer/cuinfer.h"
#include "kernels/gemm/cuinfer/library.h"
#include "kernels/gemm/plan.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

GemmArgs ToArgs(py::handle a, py::handle b, py::handle trans_b, py::handle acc, py::handle out) {
  return {.a = View(a, "a"),
          .b = View(b, "b"),
          .trans_b = Flag(trans_b, "trans_b"),
          .acc = OptionalView(acc, "acc"),
          .out = View(out, "out")};
}

bool Multiply(py::handle a, py::handle b, py::handle trans_b, py::handle acc, py::handle out,
              py::handle kernel) {
  GemmArgs args = ToArgs(a, b, trans_b, acc, out);
  args.kernel = KernelName(kernel);
  py::object workspace;
  args.workspace = LazyWorkspace(out, workspace);
  return RunOrValidate(Gemm, args, args.a.device);
}

// Each plan's label and cost on `device`, which need not hold the tensors.
std::vector<std::pair<std::string, float>> Plans(const DeviceFacts& device, py::handle a,
                                                 py::handle b, py::handle trans_b, py::handle acc,
                                                 py::handle out) {
  const GemmArgs args = ToArgs(a, b, trans_b, acc, out);
  Validate(args);
  std::vector<std::pair<std::string, float>> plans;
  if (args.out.numel() == 0) return plans;
  for (const gemm::Plan& plan : AllPlans(gemm::Variants(), gemm::Describe(args), device)) {
    plans.emplace_back(plan.Label(), plan.schedule.cost_us);
  }
  return plans;
}

}  // namespace

void BindGemm(py::module_& module) {
  py::register_local_exception<gemm::cuinfer::LayoutError>(module, "CuinferLayoutError",
                                                           PyExc_ValueError);
  module.def("cuinfer_load_error", &gemm::cuinfer::LoadError);
  module.def("gemm", &Multiply);
  module.def("gemm_kernels", &GemmKernels);
  module.def("gemm_plans", &Plans);
}

}  // namespace warpkiln::binding
