#include "kernels/state_replay/state_replay.h"

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/common/log.h"
#include "kernels/runtime/launch.h"
#include "kernels/state_replay/launch.h"

namespace warpkiln {

void Validate(const SelectiveStateReplayArgs& args) {
  const Arg state{"state", args.state}, x{"x", args.x}, dt{"dt", args.dt}, a{"A", args.A};
  const Arg b{"B", args.B}, c{"C", args.C}, d{"D", args.D}, z{"z", args.z}, out{"out", args.out};
  const Arg bias{"dt_bias", args.dt_bias}, x_cache{"x_cache", args.x_cache};
  const Arg dt_cache{"dt_cache", args.dt_cache}, b_cache{"B_cache", args.B_cache};
  const Arg seqlens{"cache_seqlens", args.cache_seqlens}, flush{"flush", args.flush};
  const Arg indices{"state_batch_indices", args.state_batch_indices};
  for (const Arg& arg : {state, x, dt, a, b, c, d, z, bias, out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }
  for (const Arg& arg : {seqlens, indices}) CheckDType(arg, {DType::kInt32, DType::kInt64});
  CheckDType(x_cache, {args.x.dtype});
  CheckDType(dt_cache, {DType::kFloat32});
  CheckDType(b_cache, {args.B.dtype});
  CheckDType(flush, {DType::kBool});

  CheckRank(state, 4, 4, "(slots, heads, dim, dstate)");
  CheckRank(x, 3, 3, "(batch, heads, dim)");
  CheckRank(b, 3, 3, "(batch, groups, dstate)");
  CheckRank(x_cache, 4, 4, "(slots, heads, window, dim)");
  const Dims& sizes = args.state.shape;
  const int64_t slots = sizes[0], heads = sizes[1], dim = sizes[2], dstate = sizes[3];
  const int64_t batch = args.x.shape[0], groups = args.B.shape[1], window = args.x_cache.shape[2];
  for (const Arg& arg : {x, z, out}) CheckShape(arg, {batch, heads, dim}, "(batch, heads, dim)");
  for (const Arg& arg : {b, c}) CheckShape(arg, {batch, groups, dstate}, "(batch, groups, dstate)");
  for (const Arg& arg : {a, bias}) CheckShape(arg, {heads}, "(heads,)");
  for (const Arg& arg : {seqlens, indices, flush}) CheckShape(arg, {batch}, "(batch,)");
  CheckShape(dt, {batch, heads}, "(batch, heads)");
  if (args.D && args.D->rank() == 1) {
    CheckShape(d, {heads}, "(heads,) or (heads, dim)");
  } else {
    CheckShape(d, {heads, dim}, "(heads,) or (heads, dim)");
  }
  CheckShape(x_cache, {slots, heads, window, dim}, "(slots, heads, window, dim)");
  CheckShape(dt_cache, {slots, heads, window}, "(slots, heads, window)");
  CheckShape(b_cache, {slots, groups, window, dstate}, "(slots, groups, window, dstate)");
  if (groups == 0 ? heads != 0 : heads % groups != 0) {
    Fail<ValueError>("B has ", groups, " groups, expected a divisor of the ", heads, " heads");
  }
  if (window < 1 || window > state_replay::kMaxWindow) {
    Fail<ValueError>("x_cache has a window of ", window, ", expected 1 to ",
                     state_replay::kMaxWindow);
  }
  if (!args.state_batch_indices && slots < batch) {
    Fail<ValueError>("state has ", slots, " slots, expected at least the batch of ", batch,
                     " since state_batch_indices is None");
  }
  CheckExtent("state", "slots", slots);
  CheckExtent("state", "columns", dstate);
  CheckExtent("x", "rows (batch * heads * dim)", args.x.numel());

  CheckMemory({state, x, dt, a, b, c, d, z, bias, out, x_cache, dt_cache, b_cache, seqlens, indices,
               flush});
  const Arg written[] = {out, state, x_cache, dt_cache, b_cache};
  for (const Arg& arg : written) {
    CheckWritable(arg, {x, dt, a, b, c, d, z, bias, seqlens, indices, flush});
    for (const Arg* other = written; other != &arg; ++other) CheckWritable(arg, {*other});
  }
}

bool state_replay::IsPacked(const Operands& op) {
  const DType dtype = op.x.dtype;
  const auto packed = [](const auto&... tensors) {
    return (tensors.RowsAlignedTo(4 * SizeOf(tensors.dtype)) && ...);
  };
  return SizeOf(dtype) == 2 && op.b.dtype == dtype && op.c.dtype == dtype &&
         (op.state.dtype == dtype || op.state.dtype == DType::kFloat32) && op.dim % 8 == 0 &&
         op.dstate % 4 == 0 && packed(op.state, op.x, op.b, op.c, op.x_cache, op.b_cache);
}

void SelectiveStateReplay(const SelectiveStateReplayArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"state", args.state});
  if (args.out.numel() == 0) return;

  const Dims& sizes = args.state.shape;
  const bool pads =
      args.state_batch_indices && args.pad_slot_id >= 0 && args.pad_slot_id < sizes[0];
  const state_replay::Operands op{
      .sequences = uint32_t(args.x.shape[0]),
      .slots = uint32_t(sizes[0]),
      .group_heads = uint32_t(sizes[1] / args.B.shape[1]),
      .dim = uint32_t(sizes[2]),
      .dstate = uint32_t(sizes[3]),
      .groups = Divisor(args.B.shape[1]),
      .window = Divisor(args.x_cache.shape[2]),
      .pad_slot = pads ? int(args.pad_slot_id) : -1,
      .softplus = args.dt_softplus,
      .state = MakeStrided<4>(args.state),
      .x = MakeStrided<3>(args.x),
      .z = MakeStrided<3>(args.z),
      .out = MakeStrided<3>(args.out),
      .b = MakeStrided<3>(args.B),
      .c = MakeStrided<3>(args.C),
      .x_cache = MakeStrided<4>(args.x_cache),
      .b_cache = MakeStrided<4>(args.B_cache),
      .dt_cache = MakeStrided<3>(args.dt_cache),
      .dt = MakeStrided<2>(args.dt),
      .d = MakeStrided<2>(args.D),
      .a = MakeStrided<1>(args.A),
      .dt_bias = MakeStrided<1>(args.dt_bias),
      .indices = MakeStrided<1>(args.state_batch_indices),
      .seqlens = MakeStrided<1>(args.cache_seqlens),
      .flush = MakeStrided<1>(args.flush),
  };
  const bool packed = IsPacked(op);
  const DeviceGuard guard(args.state.device);
  NoteKernel("selective_state_replay", packed ? "packed" : "strided");
  LaunchReplay(op, packed, FactsOf(args.state.device).sm_count, stream);
}

}  // namespace warpkiln
