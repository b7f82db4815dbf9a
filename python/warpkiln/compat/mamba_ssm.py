"""In place of mamba_ssm's state update and its two scans, for inference."""

import math
from typing import Any

import torch
from torch import Tensor

from warpkiln.compat._packing import offsets_of, require_shape, runs_at
from warpkiln.ops import _ssu
from warpkiln.ops._selective_scan import selective_scan

__all__ = ["mamba_chunk_scan_combined", "selective_scan_fn", "selective_state_update"]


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
) -> Tensor:
    """`warpkiln.selective_state_update`. The result has a dimension of heads if `state` has."""
    out = _ssu.selective_state_update(
        state, x, dt, A, B, C, D, z, dt_bias, dt_softplus, state_batch_indices
    )
    if out.dim() == 2 and state.dim() == 4:
        return out.unsqueeze(1)
    return out.squeeze(1) if state.dim() == 3 else out


def _with_contiguous_rows(tensor: Tensor) -> Tensor:
    """The tensor cores need them, and gain far more than the copy costs."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Mamba-2 on `x`, `(batch, tokens, heads, dim)`. States come back in float32.

    `chunk_size` is only a hint. With `seq_idx`, the state is zeroed where the label changes.
    """
    for name, tensor in (("x", x), ("B", B), ("C", C)):
        if tensor.dim() != 4:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected 4 dimensions")
    (batch, tokens, heads, dim), dstate = x.shape, B.shape[-1]
    require_shape("dt", dt, (batch, tokens, heads))
    require_shape("A", A, (heads,))
    require_shape("dt_bias", dt_bias, (heads,))
    require_shape("D", D, (heads,), (heads, dim))
    require_shape("z", z, (batch, tokens, heads, dim))
    require_shape("B", B, (batch, tokens, B.shape[2], dstate))
    require_shape("C", C, tuple(B.shape))
    require_shape("initial_states", initial_states, (batch, heads, dim, dstate))
    if return_varlen_states and (cu_seqlens is None or seq_idx is None or batch != 1):
        raise ValueError("return_varlen_states is set, expected cu_seqlens, seq_idx and one row")

    def by_channel(tensor: Tensor | None) -> Tensor | None:
        return tensor if tensor is None or tensor.dim() == 2 else tensor[:, None].expand(heads, dim)

    x, B, C = (_with_contiguous_rows(tensor) for tensor in (x, B, C))
    inputs: dict[str, Any] = {"x": x, "dt": dt[..., None].expand_as(x), "B": B, "C": C, "z": z}
    # Each sequence has a slot. These are the slots of each row's first sequence, and of its last.
    first: Tensor | slice = slice(None)
    last, slots, offsets = first, batch, None
    if seq_idx is not None and tokens:
        offsets = offsets_of(seq_idx, batch, tokens)
        starts = torch.arange(batch, device=x.device) * tokens
        first, last = runs_at(offsets, starts), runs_at(offsets, starts + tokens - 1)
        slots = len(offsets) - 1
        inputs = {name: value.flatten(0, 1) for name, value in inputs.items() if value is not None}
    state = x.new_zeros(slots, heads, dim, dstate, dtype=torch.float32)
    if initial_states is not None:
        state[first] = initial_states.float()
    out = selective_scan(
        state,
        A=A[:, None, None].expand(heads, dim, dstate),
        D=by_channel(D),
        dt_bias=by_channel(dt_bias),
        dt_softplus=dt_softplus,
        dt_limit=dt_limit,
        cu_seqlens=offsets,
        **inputs,
    )

    results = [out.view(x.shape), *([state[last]] if return_final_states else [])]
    if return_varlen_states and cu_seqlens is not None:
        is_empty = (cu_seqlens.diff() <= 0)[:, None, None, None]
        ends = torch.zeros_like(cu_seqlens) if offsets is None else runs_at(offsets, cu_seqlens - 1)
        results.append(state[ends[1:].clamp(0, slots - 1)].masked_fill(is_empty, 0))
    return tuple(results) if len(results) > 1 else results[0]


def _by_group(name: str, tensor: Tensor, u: Tensor, dstate: int) -> Tensor:
    """B or C as (batch, tokens, groups, dstate). A constant one has a group for each channel."""
    batch, dim, tokens = u.shape
    groups = tensor.shape[1] if tensor.dim() == 4 else 1
    shapes = (batch, dstate, tokens), (batch, groups, dstate, tokens), (dim, dstate)
    require_shape(name, tensor, *shapes)
    if not groups or dim % groups:
        raise ValueError(f"{name} has {groups} groups, expected a divisor of the {dim} channels")
    if tensor.dim() == 2:
        return tensor.expand(batch, tokens, dim, dstate)
    return (tensor if tensor.dim() == 4 else tensor[:, None]).permute(0, 3, 1, 2)


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Mamba-1 on `u`, `(batch, dim, tokens)`, with a real `A`. The state comes back in float32."""
    if u.dim() != 3:
        raise ValueError(f"u has shape {tuple(u.shape)}, expected (batch, dim, tokens)")
    (batch, dim, _), dstate = u.shape, A.shape[-1]
    require_shape("A", A, (dim, dstate))
    for name, tensor in (("delta", delta), ("z", z)):
        require_shape(name, tensor, tuple(u.shape))
    for name, tensor in (("D", D), ("delta_bias", delta_bias)):
        require_shape(name, tensor, (dim,))
    B, C = _by_group("B", B, u, dstate), _by_group("C", C, u, dstate)
    groups = math.lcm(B.shape[2], C.shape[2])
    B, C = (
        t if t.shape[2] == groups else t.repeat_interleave(groups // t.shape[2], 2) for t in (B, C)
    )

    # Each group's channels are a head.
    heads, out = (groups, dim // groups), torch.empty_like(u)
    by_token = {"x": u, "dt": delta, "z": z, "out": out}
    by_channel = {"A": A, "D": D, "dt_bias": delta_bias}
    given: dict[str, Any] = {
        n: t.mT.unflatten(2, heads) for n, t in by_token.items() if t is not None
    }
    given |= {n: t.unflatten(0, heads) for n, t in by_channel.items() if t is not None}
    state = u.new_zeros(batch, *heads, dstate, dtype=torch.float32)
    selective_scan(state, B=B, C=C, dt_softplus=delta_softplus, **given)
    return (out, state.flatten(1, 2)) if return_last_state else out
