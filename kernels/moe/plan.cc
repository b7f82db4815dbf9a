#include "kernels/moe/plan.h"

#include "kernels/moe/sorted.h"
#include "kernels/runtime/tensor_map.h"

#ifdef WARPKILN_MOE_SM90
#include "kernels/moe/sm90/variants.h"
#endif

namespace warpkiln::moe {
namespace {

Activation ActivationOf(MoeActivation activation) {
  switch (activation) {
    case MoeActivation::kSilu:
      return Activation::kSilu;
    case MoeActivation::kGptOss:
      return Activation::kGptOss;
    case MoeActivation::kGeluTanh:
      return Activation::kGeluTanh;
    case MoeActivation::kRelu2:
      return Activation::kRelu2;
  }
  Fail<ValueError>("activation is ", int(activation), ", expected a MoeActivation");
}

}  // namespace

std::string Schedule::Label() const {
  return columns ? Concat(columns, "x", rows, sums ? ",sums" : "") : "fixed";
}

std::span<const Variant> Variants() {
  static const Variant table[] = {
#ifdef WARPKILN_MOE_SM90
      {"sm90_fp8_stream", Fp8StreamRefusal, Fp8StreamSchedules, RunFp8Stream},
      {"sm90_mx_stream", MxStreamRefusal, MxStreamSchedules, RunMxStream},
      {"sm90_gathering", GatheringRefusal, GatheringSchedules,
       [](const Layer& layer, Arena& arena, std::optional<Stream> stream) {
         RunSorted(layer, LaunchGatheringUp, arena, stream);
       }},
#endif
      {"sorted", [](const Problem&, const DeviceFacts&) -> const char* { return nullptr; },
       [](const Problem&, const DeviceFacts&) { return std::vector<Schedule>{{kSortedCost}}; },
       [](const Layer& layer, Arena& arena, std::optional<Stream> stream) {
         RunSorted(layer, nullptr, arena, stream);
       }},
  };
  return table;
}

Problem Describe(const MoeArgs& args) {
  const matmul::Format format = args.mx_format ? matmul::FormatOf(*args.mx_format) : matmul::kFp8;
  const auto runs_along_k = [&](const std::optional<TensorView>& scale) {
    if (format.is_nvfp4()) return HasScaleRuns(*scale, 2);
    return scale && (scale->strides[-1] == 1 || scale->shape[-1] == 1);
  };
  const int experts = args.w_up.shape[0];
  return {
      .tokens = int(RowCount(args.x)),
      .topk = int(args.topk_ids.shape[-1]),
      .experts = experts,
      .all_experts = args.expert_map ? std::max<int>(args.expert_map->numel(), experts) : experts,
      .hidden = int(args.x.shape[-1]),
      .inner = int(args.w_down.shape[-1] * format.values_per_element()),
      .format = format,
      .activation = ActivationOf(args.activation),
      .x_is_float16 = args.x.dtype == DType::kFloat16,
      .weights_are_aligned =
          TmaCanAddress(MatrixStack::Of(args.w_up)) && TmaCanAddress(MatrixStack::Of(args.w_down)),
      .scales_run_along_k = runs_along_k(args.w_up_scale) && runs_along_k(args.w_down_scale),
      .up_has_row_scales = args.w_up_scale && args.w_up_scale->shape[-2] == args.w_up.shape[-2],
      .has_up_bias = args.up_bias.has_value(),
      .batch_invariant = args.batch_invariant,
  };
}

}  // namespace warpkiln::moe
