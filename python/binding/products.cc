// The matrix products. Each takes its op's arguments in the order of the schema.
#include <pybind11/stl.h>

#include "kernels/fp8_gemm/call.h"
#include "kernels/fp8_gemm/variants.h"
#include "kernels/gemm/call.h"
#include "kernels/gemm/cuinfer/cuinfer.h"
#include "kernels/gemm/cuinfer/library.h"
#include "kernels/matmul/plan.h"
#include "kernels/mx_gemm/call.h"
#include "python/binding/mx_format.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

using matmul::fp8::Checked, matmul::halves::Checked, matmul::mx::Checked;

Activation ToActivation(py::handle name) {
  if (name.is_none()) return Activation::kNone;
  if (PyUnicode_Check(name.ptr())) {
    const auto text = name.cast<std::string_view>();
    if (text == "silu") return Activation::kSilu;
    if (text == "gelu_tanh") return Activation::kGeluTanh;
    if (text == "gpt_oss") return Activation::kGptOss;
    if (text == "relu2") return Activation::kRelu2;
  }
  Fail<ValueError>("activation is ", py::repr(name).cast<std::string>(),
                   ", expected None, 'silu', 'gelu_tanh', 'gpt_oss' or 'relu2'");
}

// Hands out the arguments in turn. Those that are left off at the end are None.
class Reader {
 public:
  explicit Reader(const py::args& args) : args_(args) {}

  py::handle Next() {
    return next_ < args_.size() ? PyTuple_GET_ITEM(args_.ptr(), next_++) : Py_None;
  }
  TensorView Tensor(const char* name) { return View(Next(), name); }
  std::optional<TensorView> Optional(const char* name) { return OptionalView(Next(), name); }
  bool Option(const char* name) { return next_ < args_.size() && Flag(Next(), name); }
  int64_t Number(const char* name, int64_t usual) {
    return next_ < args_.size() ? Integer(Next(), name) : usual;
  }

  // It also decides where the workspace comes from.
  template <class Args>
  void ReadOut(Args& args) {
    const py::handle out = Next();
    args.out = View(out, "out");
    args.workspace = LazyWorkspace(out, workspace_);
  }

  template <class Args>
  void ReadOptions(Args& args) {
    args.constant_weights = Option("constant_weights");
    args.activation = ToActivation(Next());
  }

 private:
  const py::args& args_;
  size_t next_ = 0;
  py::object workspace_;
};

template <std::derived_from<Fp8GemmArgs> Args>
void Read(Reader& in, Args& args) {
  args.a = in.Tensor("a"), args.b = in.Tensor("b");
  args.a_scale = in.Optional("a_scale"), args.b_scale = in.Optional("b_scale");
  args.bias = in.Optional("bias");
  in.ReadOut(args);
  args.batch_invariant = in.Option("batch_invariant");
  args.kernel = KernelName(in.Next());
  if constexpr (std::is_same_v<Args, Fp8GroupedGemmArgs>) {
    args.offsets = in.Optional("offsets"), args.counts = in.Optional("counts");
  }
  in.ReadOptions(args);
  args.acc = in.Optional("acc");
  if constexpr (std::is_same_v<Args, Fp8GroupedGemmArgs>) {
    args.row_experts = in.Optional("row_experts"), args.alignment = in.Number("alignment", 1);
  }
}

void Read(Reader& in, MxGemmArgs& args) {
  args.a = in.Tensor("a"), args.b = in.Tensor("b");
  args.a_scale = in.Optional("a_scale"), args.b_scale = in.Optional("b_scale");
  args.a_format = OptionalFormat(in.Next(), "a_format");
  args.b_format = OptionalFormat(in.Next(), "b_format");
  args.bias = in.Optional("bias"), args.acc = in.Optional("acc");
  args.offsets = in.Optional("offsets"), args.counts = in.Optional("counts");
  in.ReadOut(args);
  args.kernel = KernelName(in.Next());
  in.ReadOptions(args);
  args.batch_invariant = in.Option("batch_invariant");
  args.b_global_scale = in.Optional("b_global_scale");
}

void Read(Reader& in, GemmArgs& args) {
  args.a = in.Tensor("a"), args.b = in.Tensor("b");
  args.trans_b = in.Option("trans_b");
  args.acc = in.Optional("acc");
  in.ReadOut(args);
  args.kernel = KernelName(in.Next());
  in.ReadOptions(args);
  args.batch_invariant = in.Option("batch_invariant");
  args.bias = in.Optional("bias");
}

// Defines NAME, and NAME_plans: the label and the cost in microseconds of each way to run the same
// call on a device, which need not hold the tensors.
template <class Args>
void Define(py::module_& module, const std::string& name, void (*op)(const Args&, Stream)) {
  module.def(name.c_str(), [op](const py::args& given) {
    Reader in(given);
    Args args;
    Read(in, args);
    return RunOrValidate(op, args, args.a.device);
  });
  module.def((name + "_plans").c_str(), [](const DeviceFacts& device, const py::args& given) {
    Reader in(given);
    Args args;
    Read(in, args);
    std::vector<std::pair<std::string, float>> plans;
    for (const matmul::Plan& plan : matmul::AllPlans(Checked(args), device)) {
      plans.emplace_back(plan.Label(), plan.schedule.cost_us);
    }
    return plans;
  });
}

std::vector<std::string> Fp8GroupedGemmKernels() {
  std::vector<std::string> names;
  for (const matmul::Variant& variant : matmul::fp8::Variants()) {
    if (variant.serves_groups) names.push_back(variant.name);
  }
  return names;
}

void CheckMxWeights(py::handle b, py::handle b_scale, py::handle b_format) {
  ValidateMxWeights(View(b, "b"), OptionalView(b_scale, "b_scale"),
                    OptionalFormat(b_format, "b_format"));
}

}  // namespace

void BindProducts(py::module_& module) {
  Define(module, "fp8_gemm", Fp8Gemm);
  Define(module, "fp8_grouped_gemm", Fp8GroupedGemm);
  Define(module, "mx_gemm", MxGemm);
  Define(module, "gemm", Gemm);
  module.def("fp8_gemm_kernels", &Fp8GemmKernels);
  module.def("fp8_grouped_gemm_kernels", &Fp8GroupedGemmKernels);
  module.def("mx_gemm_kernels", &MxGemmKernels);
  module.def("gemm_kernels", &GemmKernels);
  module.def("validate_mx_weights", &CheckMxWeights);
  module.def("cuinfer_load_error", &cuinfer::LoadError);
  py::register_local_exception<cuinfer::LayoutError>(module, "CuinferLayoutError",
                                                     PyExc_ValueError);
}

}  // namespace warpkiln::binding
