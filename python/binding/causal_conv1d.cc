#include "kernels/causal_conv1d/causal_conv1d.h"

#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

bool Run(py::handle x, py::handle conv_state, py::handle weight, py::handle out, py::handle bias,
         bool silu, py::handle cache_seqlens, py::handle conv_state_indices, py::handle pad_slot_id,
         py::handle cu_seqlens, py::handle has_initial_state, py::handle num_accepted_tokens) {
  const CausalConv1dUpdateArgs args{
      .x = View(x, "x"),
      .conv_state = View(conv_state, "conv_state"),
      .weight = View(weight, "weight"),
      .out = View(out, "out"),
      .bias = OptionalView(bias, "bias"),
      .silu = silu,
      .cache_seqlens = OptionalView(cache_seqlens, "cache_seqlens"),
      .conv_state_indices = OptionalView(conv_state_indices, "conv_state_indices"),
      .pad_slot_id = Integer(pad_slot_id, "pad_slot_id"),
      .cu_seqlens = OptionalView(cu_seqlens, "cu_seqlens"),
      .has_initial_state = OptionalView(has_initial_state, "has_initial_state"),
      .num_accepted_tokens = OptionalView(num_accepted_tokens, "num_accepted_tokens"),
  };
  return RunOrValidate(CausalConv1dUpdate, args, args.x.device);
}

}  // namespace

void BindCausalConv1d(py::module_& module) { module.def("causal_conv1d_update", &Run); }

}  // namespace warpkiln::binding
