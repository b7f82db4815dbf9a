#include "kernels/ssu/plan.h"
#include "kernels/ssu/shape.h"

namespace warpkiln::ssu {
namespace {

// x and its like, as (sequence, token, head, channel). B and C have groups in place of heads.
Strided<4> ByToken(const TensorView& view, bool ragged) {
  Strided<4> result = MakeStrided<4>(view, 1);
  if (ragged) std::swap(result.strides[0], result.strides[1]);
  return result;
}

// The scales of `values`, which may lack its heads. The result has a stride for them.
template <int kRank>
Strided<kRank> Scales(const std::optional<TensorView>& scale, const TensorView& values) {
  if (!scale) return {};
  TensorView view = *scale;
  int64_t strides[kRank];
  for (int i = 0; i + 1 < values.rank(); ++i) strides[i] = view.strides[i];
  view.shape = view.strides = Dims(strides, values.rank() - 1);
  return MakeStrided<kRank>(view, kRank - 2);
}

uint32_t Columns(const std::optional<TensorView>& table) {
  return table && table->rank() == 2 ? table->shape[1] : 0;
}

}  // namespace

Operands MakeOperands(const SelectiveStateUpdateArgs& args) {
  const Shape shape(args);
  const bool ragged = args.cu_seqlens.has_value();
  const bool pads = args.pad_slot_id >= 0 && args.pad_slot_id < shape.slots;
  Operands op{};
  op.sequences = shape.sequences;
  op.tokens = shape.tokens;
  op.slots = shape.slots;
  op.dstate = shape.dstate;
  op.group_rows = shape.heads / shape.groups * shape.dim;
  op.groups = Divisor(shape.groups);
  op.dim = Divisor(shape.dim);
  op.pad_slot = pads ? args.pad_slot_id : -1;
  op.softplus = args.dt_softplus;
  op.update_state = !args.disable_state_update;

  op.state = MakeStrided<4>(args.state, 1);
  op.scale = Scales<3>(args.state_scale, args.state);
  op.x = ByToken(args.x, ragged);
  op.dt = ByToken(args.dt, ragged);
  op.out = ByToken(args.out, ragged);
  op.b = ByToken(args.B, ragged);
  op.c = ByToken(args.C, ragged);
  if (args.z) op.z = ByToken(*args.z, ragged);
  op.a = MakeStrided<3>(args.A, 0);
  op.d = MakeStrided<2>(args.D, 0);
  op.dt_bias = MakeStrided<2>(args.dt_bias, 0);
  op.decay_per_head =
      !(op.a.strides[1] | op.a.strides[2] | op.dt.strides[3] | op.dt_bias.strides[1]);

  // Offsets that describe no sequence leave only tokens to zero, as one padded sequence does.
  if (shape.sequences == 0) {
    op.sequences = 1;
    op.slots = 0;
    return op;
  }

  op.source = MakeStrided<2>(args.state_batch_indices);
  op.source_columns = Columns(args.state_batch_indices);
  op.destination = MakeStrided<2>(args.dst_state_batch_indices);
  op.destination_columns = Columns(args.dst_state_batch_indices);
  op.parents = MakeStrided<2>(args.retrieve_parent_token);
  op.parent_columns = Columns(args.retrieve_parent_token);
  op.cu_seqlens = MakeStrided<1>(args.cu_seqlens);
  op.accepted = MakeStrided<1>(args.num_accepted_tokens);
  if (args.rand_seed) op.seed.data = static_cast<char*>(args.rand_seed->data);
  if (const auto& history = args.intermediate_states_buffer) {
    op.history = MakeStrided<5>(*history, 2);
    op.history_scale = Scales<4>(args.intermediate_state_scales, *history);
    op.history_index = MakeStrided<1>(args.intermediate_state_indices);
    op.history_entries = history->shape[0];
    op.history_steps = history->shape[1];
  }
  return op;
}

}  // namespace warpkiln::ssu
