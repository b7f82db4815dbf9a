#include "kernels/causal_conv1d/causal_conv1d.h"

#include "kernels/causal_conv1d/launch.h"
#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/common/log.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {

void Validate(const CausalConv1dUpdateArgs& args) {
  const Arg x{"x", args.x}, state{"conv_state", args.conv_state}, weight{"weight", args.weight};
  const Arg bias{"bias", args.bias}, out{"out", args.out};
  const Arg seqlens{"cache_seqlens", args.cache_seqlens};
  const Arg indices{"conv_state_indices", args.conv_state_indices};
  for (const Arg& arg : {x, state, weight, bias, out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }
  for (const Arg& arg : {seqlens, indices}) CheckDType(arg, {DType::kInt32, DType::kInt64});

  CheckRank(x, 2, 3, "(batch, dim) or (batch, dim, tokens)");
  CheckRank(state, 3, 3, "(slots, dim, length)");
  CheckRank(weight, 2, 2, "(dim, width)");
  const int64_t batch = args.x.shape[0], dim = args.x.shape[1], width = args.weight.shape[1];
  const int64_t slots = args.conv_state.shape[0], length = args.conv_state.shape[2];
  CheckShape(state, {slots, dim, length}, "(slots, dim, length) with the dim of x");
  CheckShape(weight, {dim, width}, "(dim, width) with the dim of x");
  CheckShape(bias, {dim}, "(dim,)");
  CheckShape(out, args.x.shape, "the shape of x");
  for (const Arg& arg : {seqlens, indices}) CheckShape(arg, {batch}, "(batch,)");
  if (width == 0) Fail<ValueError>("weight has a width of 0, expected at least 1");
  if (length < width - 1) {
    Fail<ValueError>("conv_state has a length of ", length,
                     ", expected at least width - 1 = ", width - 1);
  }
  if (!indices.tensor && slots < batch) {
    Fail<ValueError>("conv_state has ", slots, " slots, expected at least the batch of ", batch,
                     " since conv_state_indices is None");
  }
  CheckExtent("x", "channels (batch * dim)", batch * dim);
  CheckExtent("x", "tokens", args.x.rank() == 3 ? args.x.shape[2] : 1);
  CheckExtent("conv_state", "slots", slots);
  CheckExtent("conv_state", "columns", length);

  CheckMemory({x, state, weight, bias, out, seqlens, indices});
  CheckWritable(out, {x, state, weight, bias, seqlens, indices});
  CheckWritable(state, {x, weight, bias, seqlens, indices});
}

void CausalConv1dUpdate(const CausalConv1dUpdateArgs& args, Stream stream) {
  using namespace causal_conv1d;
  Validate(args);
  CheckOnGpu({"x", args.x});
  if (args.out.numel() == 0) return;

  const int64_t slots = args.conv_state.shape[0];
  const bool pads = args.conv_state_indices && args.pad_slot_id >= 0 && args.pad_slot_id < slots;
  const Operands op{
      .channels = uint32_t(args.x.shape.Product(2)),
      .dim = Divisor(args.x.shape[1]),
      .tokens = uint32_t(args.x.rank() == 3 ? args.x.shape[2] : 1),
      .width = uint32_t(args.weight.shape[1]),
      .length = uint32_t(args.conv_state.shape[2]),
      .slots = uint32_t(slots),
      .pad_slot = pads ? int(args.pad_slot_id) : -1,
      .silu = args.silu,
      .x = MakeStrided<3>(args.x),
      .out = MakeStrided<3>(args.out),
      .state = MakeStrided<3>(args.conv_state),
      .weight = MakeStrided<2>(args.weight),
      .bias = MakeStrided<1>(args.bias),
      .cache_seqlens = MakeStrided<1>(args.cache_seqlens),
      .indices = MakeStrided<1>(args.conv_state_indices),
  };
  const bool fits_window = op.width <= kWindow && op.length <= kWindow && !op.cache_seqlens;
  const DeviceGuard guard(args.x.device);
  NoteKernel("causal_conv1d_update", fits_window ? "window" : "general");
  (fits_window ? LaunchWindow : LaunchGeneral)(op, stream);
}

}  // namespace warpkiln
