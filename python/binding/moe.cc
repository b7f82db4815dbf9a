#include "kernels/moe/moe.h"

#include "kernels/common/fail.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

// The value that goes with a string argument.
template <class T>
T Choose(py::handle given, const char* name,
         std::initializer_list<std::pair<const char*, T>> choices) {
  std::string names;
  for (const auto& [choice, value] : choices) {
    if (PyUnicode_Check(given.ptr()) && PyUnicode_CompareWithASCIIString(given.ptr(), choice) == 0)
      return value;
    names += Concat(names.empty() ? "'" : ", '", choice, "'");
  }
  Fail<ValueError>(name, " is ", py::repr(given).cast<std::string>(), ", expected one of ", names);
}

float Number(py::handle value, const char* name) {
  if (!PyFloat_Check(value.ptr()) && !PyLong_Check(value.ptr())) {
    Fail<TypeError>(name, " is a ", Py_TYPE(value.ptr())->tp_name, ", expected a float");
  }
  return value.cast<float>();
}

bool Run(py::handle x, py::handle w_up, py::handle w_up_scale, py::handle w_down,
         py::handle w_down_scale, py::handle topk_ids, py::handle topk_weights, py::handle out,
         py::handle up_bias, py::handle down_bias, py::handle format, py::handle activation,
         py::handle alpha, py::handle limit) {
  py::object workspace;
  const MoeArgs args{
      .x = View(x, "x"),
      .w_up = View(w_up, "w_up"),
      .w_up_scale = OptionalView(w_up_scale, "w_up_scale"),
      .w_down = View(w_down, "w_down"),
      .w_down_scale = OptionalView(w_down_scale, "w_down_scale"),
      .topk_ids = View(topk_ids, "topk_ids"),
      .topk_weights = View(topk_weights, "topk_weights"),
      .up_bias = OptionalView(up_bias, "up_bias"),
      .down_bias = OptionalView(down_bias, "down_bias"),
      .out = View(out, "out"),
      .mx_format = Choose<std::optional<MxFormat>>(format, "format",
                                                   {{"fp8", std::nullopt},
                                                    {"e2m1", MxFormat::kE2M1},
                                                    {"e4m3", MxFormat::kE4M3},
                                                    {"e5m2", MxFormat::kE5M2}}),
      .activation = Choose<MoeActivation>(
          activation, "activation",
          {{"silu", MoeActivation::kSilu}, {"gpt_oss", MoeActivation::kGptOss}}),
      .swiglu_alpha = Number(alpha, "swiglu_alpha"),
      .swiglu_limit = Number(limit, "swiglu_limit"),
      .workspace = LazyWorkspace(out, workspace),
  };
  return RunOrValidate(Moe, args, args.x.device);
}

}  // namespace

void BindMoe(py::module_& module) { module.def("moe", &Run); }

}  // namespace warpkiln::binding
