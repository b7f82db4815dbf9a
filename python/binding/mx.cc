#include <pybind11/stl.h>

#include "kernels/mx_gemm/mx_gemm.h"
#include "kernels/mx_gemm/plan.h"
#include "python/binding/mx_format.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

bool Quantize(py::handle x, py::handle data, py::handle scale, py::str format) {
  const QuantizeMxArgs args{View(x, "x"), View(data, "data"), View(scale, "scale"),
                            *OptionalFormat(format, "format")};
  return RunOrValidate(QuantizeMx, args, args.x.device);
}

bool Dequantize(py::handle data, py::handle scale, py::handle out, py::str format) {
  const DequantizeMxArgs args{View(data, "data"), OptionalView(scale, "scale"), View(out, "out"),
                              *OptionalFormat(format, "format")};
  return RunOrValidate(DequantizeMx, args, args.data.device);
}

// `args` follows the schema of the op, whose last argument is `kernel`.
MxGemmArgs ToArgs(const py::args& args) {
  return {.a = View(args[0], "a"),
          .b = View(args[1], "b"),
          .a_scale = OptionalView(args[2], "a_scale"),
          .b_scale = OptionalView(args[3], "b_scale"),
          .a_format = OptionalFormat(args[4], "a_format"),
          .b_format = OptionalFormat(args[5], "b_format"),
          .bias = OptionalView(args[6], "bias"),
          .acc = OptionalView(args[7], "acc"),
          .offsets = OptionalView(args[8], "offsets"),
          .counts = OptionalView(args[9], "counts"),
          .out = View(args[10], "out"),
          .kernel = KernelName(args[11])};
}

bool Gemm(const py::args& given) {
  MxGemmArgs args = ToArgs(given);
  py::object workspace;
  args.workspace = LazyWorkspace(given[10], workspace);
  return RunOrValidate(MxGemm, args, args.a.device);
}

// (label, cost in microseconds) of each way to run the call on `device`. The tensors may be on the
// CPU.
std::vector<std::pair<std::string, float>> Plans(const DeviceFacts& device, const py::args& given) {
  const MxGemmArgs args = ToArgs(given);
  Validate(args);
  std::vector<std::pair<std::string, float>> plans;
  if (!mx_gemm::HasWork(args)) return plans;
  for (const auto& plan : AllPlans(mx_gemm::Variants(), mx_gemm::Describe(args), device)) {
    plans.emplace_back(plan.Label(), plan.schedule.cost_us);
  }
  return plans;
}

void CheckWeights(py::handle b, py::handle b_scale, py::handle b_format) {
  ValidateMxWeights(View(b, "b"), OptionalView(b_scale, "b_scale"),
                    OptionalFormat(b_format, "b_format"));
}

}  // namespace

void BindMx(py::module_& module) {
  module.def("quantize_mx", &Quantize);
  module.def("dequantize_mx", &Dequantize);
  module.def("mx_gemm", &Gemm);
  module.def("mx_gemm_kernels", &MxGemmKernels);
  module.def("mx_gemm_plans", &Plans);
  module.def("validate_mx_weights", &CheckWeights);
}

}  // namespace warpkiln::binding
