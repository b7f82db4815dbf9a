"""Mamba's selective state update."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor


def _on_cpu(*args: Any) -> None:
    named = {
        argument.name: value
        for argument, value in zip(_SCHEMA.arguments, args, strict=True)
        if argument.name not in ("batch_invariant", "kernel")
    }
    reference.selective_state_update(**named)


_update = define_op(
    "selective_state_update(Tensor(a!) state, Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C,"
    " Tensor(b!) out, Tensor? D, Tensor? z, Tensor? dt_bias, bool dt_softplus,"
    " Tensor? state_batch_indices, Tensor? dst_state_batch_indices, int pad_slot_id,"
    " bool disable_state_update, Tensor(c!)? state_scale, Tensor? rand_seed, Tensor? cu_seqlens,"
    " Tensor? num_accepted_tokens, Tensor(d!)? intermediate_states_buffer,"
    " Tensor(e!)? intermediate_state_scales, Tensor? intermediate_state_indices,"
    " Tensor? retrieve_parent_token, bool batch_invariant, str? kernel) -> ()",
    _C.selective_state_update,
    _on_cpu,
)
_SCHEMA = torch.ops.warpkiln.selective_state_update.default._schema


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    *,
    pad_slot_id: int = -1,
    out: Tensor | None = None,
    dst_state_batch_indices: Tensor | None = None,
    disable_state_update: bool = False,
    state_scale: Tensor | None = None,
    rand_seed: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    intermediate_states_buffer: Tensor | None = None,
    intermediate_state_scales: Tensor | None = None,
    intermediate_state_indices: Tensor | None = None,
    retrieve_parent_token: Tensor | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
) -> Tensor:
    """Advance `state` in place by each sequence's tokens, and return their outputs.

    For each token, in float32:

        step = softplus(dt + dt_bias)
        state = state * exp(step * A) + step * x * B
        out = ((state * C).sum(-1) + D * x) * silu(z)

    Below, `...` is `(batch,)`, `(batch, tokens)`, or `(all tokens,)` with `cu_seqlens`. A single
    head or group may be left out of a shape, except after `(batch, tokens)`. Inputs are bfloat16,
    float16 or float32, each on its own, and indices are int32 or int64.

    Args:
        state: `(slots, heads, dim, dstate)` in float32, bfloat16, float16 or scaled int16.
        x: `(..., heads, dim)`.
        dt: Like `x`.
        A: `(heads, dim, dstate)`. For Mamba-2, pass `A`, `dt` and `dt_bias` expanded, not copied.
        B: `(..., groups, dstate)`.
        C: Like `B`.
        D: `(heads, dim)`.
        z: Like `x`.
        dt_bias: `(heads, dim)`.
        dt_softplus: Apply the softplus.
        state_batch_indices: Each sequence's slot, `(batch,)`, or `(batch, columns)` to choose from
            with `num_accepted_tokens`. The default is slot i for sequence i.
        pad_slot_id: A sequence with this slot, or one out of range, gives zeros and touches no
            state. As a destination, such a slot is skipped.
        out: Like `x`, to write into. The default has the dtype of `x`.
        dst_state_batch_indices: Where to store the final state, `(batch,)`, or the state after
            each token, `(batch, tokens)`, in place of the source slot.
        disable_state_update: Leave `state` as it is.
        state_scale: `(slots, heads, dim)` in float32, for an int16 state. It is updated too.
        rand_seed: One int64, to round a 16-bit state stochastically. Change it for every call.
        cu_seqlens: `(batch + 1,)`, the offsets of sequences of different lengths.
        num_accepted_tokens: `(batch,)`. Start from column `max(n - 1, 0)` of the indices.
        intermediate_states_buffer: `(entries, steps, heads, dim, dstate)` in the dtype of `state`.
            It receives the state after each token.
        intermediate_state_scales: Its scales, `(entries, steps, heads, dim)`, if it is int16.
        intermediate_state_indices: Each sequence's entry, `(batch,)`. The default is its slot.
        retrieve_parent_token: `(batch, tokens)`, for a tree of drafts: each token continues from
            the intermediate state of this earlier one.
        batch_invariant: Make a sequence's bits independent of its batch. With a float32 state,
            several tokens in one call then also give the bits of as many calls.
        kernel: One of `kernels("selective_state_update")`, in place of the planner's choice.
    """
    if out is None:
        require_tensor("x", x)
        out = torch.empty_like(x, memory_format=torch.contiguous_format)
    require_tensor("state", state)
    _update(
        state,
        x,
        dt,
        A,
        B,
        C,
        out,
        D,
        z,
        dt_bias,
        dt_softplus,
        state_batch_indices,
        dst_state_batch_indices,
        pad_slot_id,
        disable_state_update,
        state_scale,
        rand_seed,
        cu_seqlens,
        num_accepted_tokens,
        intermediate_states_buffer,
        intermediate_state_scales,
        intermediate_state_indices,
        retrieve_parent_token,
        batch_invariant,
        kernel,
    )
    return out
