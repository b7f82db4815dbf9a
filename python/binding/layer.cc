// The ops between a decoder layer's products. They share a file, since each file compiles pybind11.
#include <pybind11/stl.h>

#include "kernels/common/fail.h"
#include "kernels/decode_attention/plan.h"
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

// (label, cost) of each way to run the call on `device`. The tensors may be on the CPU.
std::vector<std::pair<std::string, float>> AttentionPlans(const DeviceFacts& device,
                                                          const py::args& values) {
  using namespace decode_attention;
  const DecodeAttentionArgs args = ToAttentionArgs(values);
  Validate(args);
  std::vector<std::pair<std::string, float>> plans;
  if (args.out.numel() == 0) return plans;
  for (const auto& plan : AllPlans(Variants(), Describe(MakeOperands(args)), device)) {
    plans.emplace_back(plan.Label(), plan.schedule.cost_us);
  }
  return plans;
}

}  // namespace

void BindLayer(py::module_& module) {
  module.def("rms_norm", &RunRmsNorm);
  module.def("route", &RunRoute);
  module.def("decode_attention", &RunAttention);
  module.def("decode_attention_kernels", &DecodeAttentionKernels);
  module.def("decode_attention_plans", &AttentionPlans);
}

}  // namespace warpkiln::binding
