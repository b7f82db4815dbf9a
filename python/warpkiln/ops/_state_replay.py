"""Mamba-2's decode step for large batches, which seldom writes the state."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor


def _on_cpu(*args: Any) -> None:
    names = (argument.name for argument in _SCHEMA.arguments)
    reference.selective_state_replay(**dict(zip(names, args, strict=True)))


_replay = define_op(
    "selective_state_replay(Tensor(a!) state, Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C,"
    " Tensor(b!) out, Tensor(c!) x_cache, Tensor(d!) dt_cache, Tensor(e!) B_cache,"
    " Tensor cache_seqlens, Tensor? D, Tensor? z, Tensor? dt_bias, bool dt_softplus,"
    " Tensor? state_batch_indices, int pad_slot_id, Tensor? flush) -> ()",
    _C.selective_state_replay,
    _on_cpu,
)
_SCHEMA = torch.ops.warpkiln.selective_state_replay.default._schema


def selective_state_replay(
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
    x_cache: Tensor,
    dt_cache: Tensor,
    B_cache: Tensor,
    cache_seqlens: Tensor,
    flush: Tensor | None = None,
    pad_slot_id: int = -1,
    out: Tensor | None = None,
) -> Tensor:
    """Give one token's output as `selective_state_update` does, but seldom write the state.

    It serves Mamba-2. A token waits in the three caches until it fills their window, and only then
    is `state` brought up to date. So flush a slot before anything else reads it. Values are
    bfloat16, float16 or float32, and indices int32 or int64.

    Args:
        state: `(slots, heads, dim, dstate)`.
        x: `(batch, heads, dim)`.
        dt: `(batch, heads)`.
        A: `(heads,)`.
        B: `(batch, groups, dstate)`.
        C: Like `B`.
        D: `(heads,)` or `(heads, dim)`.
        z: Like `x`.
        dt_bias: `(heads,)`.
        dt_softplus: Apply the softplus.
        state_batch_indices: Each sequence's slot, `(batch,)`. The default is slot i for sequence i.
        x_cache: `(slots, heads, window, dim)` in the dtype of `x`, with a window of 1 to 16. No
            cache needs to be initialised.
        dt_cache: `(slots, heads, window)` in float32.
        B_cache: `(slots, groups, window, dstate)` in the dtype of `B`.
        cache_seqlens: `(batch,)`, the tokens decoded since the prompt or the last flush. The caches
            hold `cache_seqlens % window` of them. The caller advances it.
        flush: `(batch,)` in bool. Where it is true, the state is written, this token included.
        pad_slot_id: A sequence with this slot, or one out of range, gives zeros and touches no
            state.
        out: Like `x`, to write into. The default has the dtype of `x`.
    """
    if out is None:
        require_tensor("x", x)
        out = torch.empty_like(x, memory_format=torch.contiguous_format)
    require_tensor("state", state)
    cached = x_cache, dt_cache, B_cache, cache_seqlens
    optional = D, z, dt_bias, dt_softplus, state_batch_indices, pad_slot_id, flush
    _replay(state, x, dt, A, B, C, out, *cached, *optional)
    return out


def flush_state_replay(
    state: Tensor,
    A: Tensor,
    state_batch_indices: Tensor | None = None,
    *,
    x_cache: Tensor,
    dt_cache: Tensor,
    B_cache: Tensor,
    cache_seqlens: Tensor,
    pad_slot_id: int = -1,
) -> None:
    """Bring `state` up to date with the cached tokens, without a new one.

    The arguments are those of `selective_state_replay`. Set these sequences' `cache_seqlens` to 0
    afterwards, once every layer has been flushed.
    """
    ranks = {"state": (state, 4), "x_cache": (x_cache, 4), "B_cache": (B_cache, 4)}
    for name, (tensor, rank) in (ranks | {"cache_seqlens": (cache_seqlens, 1)}).items():
        require_tensor(name, tensor)
        if tensor.dim() != rank:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {rank} dimensions")
    # A token that takes no time leaves the state as it is.
    batch, (_, heads, dim, dstate) = cache_seqlens.shape[0], state.shape
    x = state.new_zeros(dim, dtype=x_cache.dtype).expand(batch, heads, dim)
    B = state.new_zeros(dstate, dtype=B_cache.dtype).expand(batch, B_cache.shape[1], dstate)
    selective_state_replay(
        state,
        x,
        state.new_zeros(()).expand(batch, heads),
        A,
        B,
        B,
        state_batch_indices=state_batch_indices,
        x_cache=x_cache,
        dt_cache=dt_cache,
        B_cache=B_cache,
        cache_seqlens=cache_seqlens,
        flush=state.new_ones(batch, dtype=torch.bool),
        pad_slot_id=pad_slot_id,
    )
