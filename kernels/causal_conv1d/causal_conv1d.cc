#include "kernels/causal_conv1d/causal_conv1d.h"

#include "kernels/causal_conv1d/launch.h"
#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

// Up to so many tokens, one thread walks along a sequence's channel.
constexpr int kMaxSerialTokens = 16;

int64_t Batch(const CausalConv1dUpdateArgs& args) {
  return args.cu_seqlens ? args.cu_seqlens->shape[0] - 1 : args.x.shape[0];
}

// Of each sequence, or of all of them with cu_seqlens.
int64_t TokenCount(const CausalConv1dUpdateArgs& args) {
  return args.cu_seqlens ? args.x.shape[0] : args.x.rank() == 3 ? args.x.shape[2] : 1;
}

// The lanes of a warp search the offsets together, so they must share a sequence.
int64_t SequenceThreads(const CausalConv1dUpdateArgs& args) {
  return RoundUp(args.x.shape[1], args.cu_seqlens ? 32 : 1);
}

void CheckSpeculation(const CausalConv1dUpdateArgs& args) {
  if (args.cache_seqlens) {
    Fail<ValueError>("cache_seqlens is given, expected None because num_accepted_tokens is");
  }
  const int64_t needed = args.weight.shape[1] - 2 + TokenCount(args);
  if (!args.cu_seqlens && args.conv_state.shape[2] < needed) {
    Fail<ValueError>("conv_state has a length of ", args.conv_state.shape[2],
                     ", expected at least width - 2 + tokens = ", needed,
                     " since num_accepted_tokens is given");
  }
}

}  // namespace

void Validate(const CausalConv1dUpdateArgs& args) {
  const Arg x{"x", args.x}, state{"conv_state", args.conv_state}, weight{"weight", args.weight};
  const Arg bias{"bias", args.bias}, out{"out", args.out};
  const Arg seqlens{"cache_seqlens", args.cache_seqlens};
  const Arg indices{"conv_state_indices", args.conv_state_indices};
  const Arg offsets{"cu_seqlens", args.cu_seqlens};
  const Arg continues{"has_initial_state", args.has_initial_state};
  const Arg accepted{"num_accepted_tokens", args.num_accepted_tokens};
  for (const Arg& arg : {x, state, weight, bias, out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }
  for (const Arg& arg : {seqlens, indices, offsets, accepted}) {
    CheckDType(arg, {DType::kInt32, DType::kInt64});
  }
  CheckDType(continues, {DType::kBool});

  if (args.cu_seqlens) {
    CheckRank(x, 2, 2, "(tokens, dim) since cu_seqlens is given");
    if (args.cu_seqlens->rank() != 1 || args.cu_seqlens->shape[0] < 1) {
      Fail<ValueError>("cu_seqlens has shape ", args.cu_seqlens->shape, ", expected (batch + 1,)");
    }
  }
  CheckRank(x, 2, 3, "(batch, dim) or (batch, dim, tokens)");
  CheckRank(state, 3, 3, "(slots, dim, length)");
  CheckRank(weight, 2, 2, "(dim, width)");
  const int64_t batch = Batch(args), dim = args.x.shape[1], width = args.weight.shape[1];
  const int64_t slots = args.conv_state.shape[0], length = args.conv_state.shape[2];
  CheckShape(state, {slots, dim, length}, "(slots, dim, length) with the dim of x");
  CheckShape(weight, {dim, width}, "(dim, width) with the dim of x");
  CheckShape(bias, {dim}, "(dim,)");
  CheckShape(out, args.x.shape, "the shape of x");
  for (const Arg& arg : {seqlens, indices, continues, accepted})
    CheckShape(arg, {batch}, "(batch,)");
  if (width == 0) Fail<ValueError>("weight has a width of 0, expected at least 1");
  if (length < width - 1) {
    Fail<ValueError>("conv_state has a length of ", length,
                     ", expected at least width - 1 = ", width - 1);
  }
  if (!indices.tensor && slots < batch) {
    Fail<ValueError>("conv_state has ", slots, " slots, expected at least the batch of ", batch,
                     " since conv_state_indices is None");
  }
  if (accepted.tensor) CheckSpeculation(args);
  const int64_t channels =
      (args.cu_seqlens ? std::max<int64_t>(batch, 1) : batch) * SequenceThreads(args);
  CheckExtent("x", "channels (batch * dim)", channels);
  CheckExtent("x", "tokens", TokenCount(args));
  // A prompt's kernels take a block for no fewer elements.
  CheckExtent("x", "runs of 16 elements", args.x.numel() / kMaxSerialTokens);
  CheckExtent("conv_state", "slots", slots);
  CheckExtent("conv_state", "columns", length);

  CheckMemory({x, state, weight, bias, out, seqlens, indices, offsets, continues, accepted});
  CheckWritable(out, {x, state, weight, bias, seqlens, indices, offsets, continues, accepted});
  CheckWritable(state, {x, weight, bias, seqlens, indices, offsets, continues, accepted});
}

void CausalConv1dUpdate(const CausalConv1dUpdateArgs& args, Stream stream) {
  using namespace causal_conv1d;
  Validate(args);
  CheckOnGpu({"x", args.x});
  if (args.out.numel() == 0) return;

  const int64_t slots = args.conv_state.shape[0];
  const bool pads = args.conv_state_indices && args.pad_slot_id >= 0 && args.pad_slot_id < slots;
  // Offsets that describe no sequence leave only tokens to zero, as one padded sequence does.
  const int64_t sequences = std::max<int64_t>(Batch(args), 1), tokens = TokenCount(args);
  const auto table = [&](const std::optional<TensorView>& view) {
    return Batch(args) ? MakeStrided<1>(view) : Strided<1>{};
  };
  const auto by_token = [&](const TensorView& view) {
    Strided<3> result = MakeStrided<3>(view);
    if (args.cu_seqlens) std::swap(result.strides[0], result.strides[2]);
    return result;
  };
  const Operands op{
      .sequences = uint32_t(sequences),
      .dim = uint32_t(args.x.shape[1]),
      .threads = uint32_t(sequences * SequenceThreads(args)),
      .sequence_threads = Divisor(SequenceThreads(args)),
      .tokens = uint32_t(tokens),
      .width = uint32_t(args.weight.shape[1]),
      .length = uint32_t(args.conv_state.shape[2]),
      .slots = uint32_t(Batch(args) ? slots : 0),
      .pad_slot = pads ? int(args.pad_slot_id) : -1,
      .silu = args.silu,
      // With cu_seqlens, this is the longest that a sequence can be if none is empty.
      .follows_prompt = !args.num_accepted_tokens &&
                        tokens - (args.cu_seqlens ? sequences - 1 : 0) > kMaxSerialTokens,
      .x = by_token(args.x),
      .out = by_token(args.out),
      .state = MakeStrided<3>(args.conv_state),
      .weight = MakeStrided<2>(args.weight),
      .bias = MakeStrided<1>(args.bias),
      .cache_seqlens = table(args.cache_seqlens),
      .indices = table(args.conv_state_indices),
      .cu_seqlens = table(args.cu_seqlens),
      .has_initial_state = table(args.has_initial_state),
      .accepted = table(args.num_accepted_tokens),
  };
  const bool fits_window =
      op.width <= kWindow && (op.length <= kWindow || op.accepted) && !op.cache_seqlens;
  const DeviceGuard guard(args.x.device);
  if (op.follows_prompt) {
    NoteKernel("causal_conv1d_update", "prompt");
    LaunchPrompt(op, stream);
  }
  NoteKernel("causal_conv1d_update", fits_window ? "window" : "general");
  (fits_window ? LaunchWindow : LaunchGeneral)(op, stream);
}

}  // namespace warpkiln
