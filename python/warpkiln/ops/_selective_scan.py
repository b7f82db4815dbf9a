"""Mamba's recurrence over whole prompts."""

from math import inf
from typing import Any

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor


def _on_cpu(*args: Any) -> None:
    named = {argument.name: value for argument, value in zip(_SCHEMA.arguments, args, strict=True)}
    del named["kernel"]
    limit = named.pop("dt_min"), named.pop("dt_max")
    reference.selective_scan(**named, dt_limit=limit)


_scan = define_op(
    "selective_scan(Tensor(a!) state, Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C,"
    " Tensor(b!) out, Tensor? D, Tensor? z, Tensor? dt_bias, bool dt_softplus, float dt_min,"
    " float dt_max, Tensor? state_batch_indices, Tensor? dst_state_batch_indices, int pad_slot_id,"
    " Tensor? cu_seqlens, Tensor? has_initial_state, Tensor? chunk_state_indices, int? chunk_size,"
    " str? kernel) -> ()",
    _C.selective_scan,
    _on_cpu,
)
_SCHEMA = torch.ops.warpkiln.selective_scan.default._schema


def _limits(dt_limit: object) -> tuple[float, float]:
    if dt_limit is None:
        return -inf, inf
    if isinstance(dt_limit, (tuple, list)) and len(dt_limit) == 2:
        low, high = dt_limit
        if isinstance(low, (int, float)) and isinstance(high, (int, float)):
            return float(low), float(high)
    raise TypeError(f"dt_limit is {dt_limit!r}, expected None or a pair of numbers")


def selective_scan(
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
    cu_seqlens: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    dt_limit: tuple[float, float] | None = None,
    pad_slot_id: int = -1,
    out: Tensor | None = None,
    dst_state_batch_indices: Tensor | None = None,
    chunk_state_indices: Tensor | None = None,
    chunk_size: int | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Advance `state` in place by each sequence's prompt, and return the tokens' outputs.

    It computes what `selective_state_update` does with several tokens, but may use tensor cores.
    Below, `...` is `(batch, tokens)`, or `(all tokens,)` with `cu_seqlens`, where a single head or
    group may be left out. Values are bfloat16, float16 or float32, and indices int32 or int64.

    Args:
        state: `(slots, heads, dim, dstate)`, with a `dstate` of at most 512.
        x: `(..., heads, dim)`.
        dt: Like `x`.
        A: `(heads, dim, dstate)`. For Mamba-2, pass `A`, `dt` and `dt_bias` expanded, not copied.
        B: `(..., groups, dstate)`.
        C: Like `B`.
        D: `(heads, dim)`.
        z: Like `x`.
        dt_bias: `(heads, dim)`.
        dt_softplus: Apply the softplus.
        state_batch_indices: Each sequence's slot, `(batch,)`. The default is slot i for sequence i.
        cu_seqlens: `(batch + 1,)`, the offsets of sequences of different lengths.
        has_initial_state: `(batch,)` in bool. Where it is false, the sequence starts from zeros,
            whatever its slot holds. The default is true.
        dt_limit: The least and the greatest time step, after the softplus.
        pad_slot_id: A sequence with this slot, or one out of range, gives zeros and touches no
            state. As a destination, such a slot is skipped.
        out: Like `x`, to write into. The default has the dtype of `x`.
        dst_state_batch_indices: Where to store the final state, `(batch,)`, in place of the source.
        chunk_state_indices: `(batch, chunks)`, for prefix caching. Column j is the slot for the
            state after `(j + 1) * chunk_size` of the sequence's tokens, if it has so many.
        chunk_size: A multiple of 32.
        kernel: One of `kernels("selective_scan")`, in place of the planner's choice.
    """
    if out is None:
        require_tensor("x", x)
        out = torch.empty_like(x, memory_format=torch.contiguous_format)
    require_tensor("state", state)
    _scan(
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
        *_limits(dt_limit),
        state_batch_indices,
        dst_state_batch_indices,
        pad_slot_id,
        cu_seqlens,
        has_initial_state,
        chunk_state_indices,
        chunk_size,
        kernel,
    )
    return out
