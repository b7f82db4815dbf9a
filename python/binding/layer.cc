// A decoder layer's ops, but for its products. They share a file, since each compiles pybind11.
#include <pybind11/stl.h>

#include "kernels/common/fail.h"
#include "kernels/decode_attention/plan.h"
#include "kernels/moe/plan.h"
#include "kernels/rms_norm/rms_norm.h"
#include "kernels/route/route.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

float Real(py::handle value, const char* name) {
  if (!PyFloat_Check(value.ptr()) && !PyLong_Check(value.ptr())) {
    Fail<TypeError>(name, " is a ", Py_TYPE(value.ptr())->tp_name, ", expected a float");
  }
  return value.cast<float>();
}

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

std::optional<MxFormat> WeightFormat(py::handle value, const char* name) {
  using enum MxFormat;
  return Choose<std::optional<MxFormat>>(value, name,
                                         {{"fp8", std::nullopt},
                                          {"e2m1", kE2M1},
                                          {"e4m3", kE4M3},
                                          {"e5m2", kE5M2},
                                          {"nvfp4", kNvfp4}});
}

MoeActivation ExpertActivation(py::handle value, const char* name) {
  using enum MoeActivation;
  return Choose<MoeActivation>(
      value, name,
      {{"silu", kSilu}, {"gelu_tanh", kGeluTanh}, {"gpt_oss", kGptOss}, {"relu2", kRelu2}});
}

template <auto kConvert>
auto Optional(py::handle value, const char* name) {
  return value.is_none() ? std::nullopt : std::optional(kConvert(value, name));
}

// Converts arguments that come in the order of an Args' members.
struct InOrder {
  const py::args& values;
  size_t next = 0;

  auto operator()(auto convert, const char* name) { return convert(values[next++], name); }
};

bool RunRmsNorm(const py::args& values) {
  InOrder take{values};
  const RmsNormArgs args{
      .x = take(View, "x"),
      .weight = take(OptionalView, "weight"),
      .out = take(View, "out"),
      .eps = take(Real, "eps"),
      .residual = take(OptionalView, "residual"),
      .gate = take(OptionalView, "gate"),
      .group_size = take(Optional<Integer>, "group_size"),
      .scale = take(OptionalView, "scale"),
  };
  return RunOrValidate(RmsNorm, args, args.x.device);
}

bool RunRoute(const py::args& values) {
  InOrder take{values};
  const RouteArgs args{
      .logits = take(View, "logits"),
      .ids = take(View, "ids"),
      .weights = take(View, "weights"),
      .scoring = take(Flag, "sigmoid") ? RouteScoring::kSigmoid : RouteScoring::kSoftmax,
      .bias = take(OptionalView, "bias"),
      .renormalize = take(Flag, "renormalize"),
      .groups = take(Optional<Integer>, "groups"),
      .topk_groups = take(Optional<Integer>, "topk_groups"),
      .scale = take(Real, "scale"),
      .padding = take(OptionalView, "padding"),
  };
  return RunOrValidate(Route, args, args.logits.device);
}

DecodeAttentionArgs ToAttentionArgs(const py::args& values) {
  InOrder take{values};
  return {
      .q = take(View, "q"),
      .k_cache = take(View, "k_cache"),
      .v_cache = take(View, "v_cache"),
      .block_table = take(View, "block_table"),
      .seq_lens = take(View, "seq_lens"),
      .out = take(View, "out"),
      .k = take(OptionalView, "k"),
      .v = take(OptionalView, "v"),
      .q_norm = take(OptionalView, "q_norm"),
      .k_norm = take(OptionalView, "k_norm"),
      .eps = take(Real, "eps"),
      .cos_sin = take(OptionalView, "cos_sin"),
      .scale = take(Optional<Real>, "scale"),
      .window = take(Optional<Integer>, "window"),
      .sinks = take(OptionalView, "sinks"),
      .kernel = KernelName(values[take.next]),
  };
}

bool RunAttention(const py::args& values) {
  py::object workspace;
  DecodeAttentionArgs args = ToAttentionArgs(values);
  args.workspace = LazyWorkspace(values[0], workspace);
  return RunOrValidate(DecodeAttention, args, args.q.device);
}

// (label, cost) of each way to run a call on a device. The call's tensors may be on the CPU.
using Plans = std::vector<std::pair<std::string, float>>;

Plans Labelled(const auto& plans) {
  Plans labelled;
  for (const auto& plan : plans) labelled.emplace_back(plan.Label(), plan.schedule.cost_us);
  return labelled;
}

Plans AttentionPlans(const DeviceFacts& device, const py::args& values) {
  using namespace decode_attention;
  const DecodeAttentionArgs args = ToAttentionArgs(values);
  Validate(args);
  if (args.out.numel() == 0) return {};
  return Labelled(AllPlans(Variants(), Describe(MakeOperands(args)), device));
}

MoeArgs ToMoeArgs(const py::args& values) {
  InOrder take{values};
  MoeArgs args;
  args.x = take(View, "x");
  args.w_up = take(View, "w_up");
  args.w_up_scale = take(OptionalView, "w_up_scale");
  args.w_down = take(View, "w_down");
  args.w_down_scale = take(OptionalView, "w_down_scale");
  args.topk_ids = take(View, "topk_ids");
  args.topk_weights = take(View, "topk_weights");
  args.out = take(View, "out");
  args.up_bias = take(OptionalView, "up_bias");
  args.down_bias = take(OptionalView, "down_bias");
  args.mx_format = take(WeightFormat, "format");
  args.activation = take(ExpertActivation, "activation");
  args.swiglu_alpha = take(Real, "swiglu_alpha");
  args.swiglu_limit = take(Real, "swiglu_limit");
  args.expert_map = take(OptionalView, "expert_map");
  args.acc = take(OptionalView, "acc");
  args.batch_invariant = take(Flag, "batch_invariant");
  args.constant_weights = take(Flag, "constant_weights");
  args.kernel = KernelName(values[take.next++]);
  args.w_up_global_scale = take(OptionalView, "w_up_global_scale");
  args.w_down_global_scale = take(OptionalView, "w_down_global_scale");
  return args;
}

bool RunMoe(const py::args& values) {
  py::object workspace;
  MoeArgs args = ToMoeArgs(values);
  args.workspace = LazyWorkspace(values[0], workspace);
  return RunOrValidate(Moe, args, args.x.device);
}

Plans MoePlans(const DeviceFacts& device, const py::args& values) {
  const MoeArgs args = moe::Checked(ToMoeArgs(values));
  if (args.out.numel() == 0) return {};
  return Labelled(AllPlans(moe::Variants(), moe::Describe(args), device));
}

}  // namespace

void BindLayer(py::module_& module) {
  module.def("rms_norm", &RunRmsNorm);
  module.def("route", &RunRoute);
  module.def("decode_attention", &RunAttention);
  module.def("decode_attention_kernels", &DecodeAttentionKernels);
  module.def("decode_attention_plans", &AttentionPlans);
  module.def("moe", &RunMoe);
  module.def("moe_kernels", &MoeKernels);
  module.def("moe_plans", &MoePlans);
}

}  // namespace warpkiln::binding
