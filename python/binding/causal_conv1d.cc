#include "kernels/causal_conv1d/causal_conv1d.h"

#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

bool Run(py::handle x, py::handle conv_state, py::handle weight, py::handle out, py::handle bias,
         bool silu, py::handle cache_seqlens, py::handle conv_state_indices,
         py::handle pad_slot_id) {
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
  };
  return RunOrValidate(CausalConv1dUpdate, args, args.x.device);
}

}  // namespace

void BindCausalConv1d(py::module_& module) { module.def("causal_conv1d_update", &Run); }

}  // namespace warpkiln::binding
