"""Mamba's recurrence over whole prompts in float64, one sequence and one token at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from warpkiln.reference._sequences import lookup, spans


@torch.no_grad()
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
) -> Tensor:
    """As `warpkiln.selective_scan`. `out` and `state` may also be float64."""
    out = x.new_zeros(x.shape) if out is None else out.zero_()
    if out.numel() == 0:
        return out
    groups, dstate = B.shape[-2] if B.dim() > 2 else 1, state.shape[-1]
    rows = state.shape[1:-1].numel() // groups  # Those that share one B and C.
    rates = A.double().reshape(groups, rows, dstate)

    def slot_in(table: Tensor | None, i: int, column: int, default: int | None) -> int | None:
        return default if table is None else lookup(table, i, column, len(state), pad_slot_id)

    def store(h: Tensor, slot: int | None) -> None:
        if slot is not None:
            state[slot] = h.reshape(state[slot].shape)

    def by_row(tensor: Tensor) -> Tensor:
        return tensor.double().reshape(-1, groups, rows)

    sequences: Sequence[int | slice] = range(len(x))
    if cu_seqlens is not None:
        sequences = spans(cu_seqlens, len(x))
    for i, own in enumerate(sequences):
        source, tokens = slot_in(state_batch_indices, i, 0, i), len(x[own])
        if source is None or tokens == 0:
            continue
        steps = by_row(dt[own]) + (0 if dt_bias is None else by_row(dt_bias))
        if dt_softplus:
            steps = torch.logaddexp(steps, torch.zeros_like(steps))
        if dt_limit is not None:
            steps = steps.clamp(*dt_limit)
        inputs = steps * by_row(x[own])
        b, c = (tensor[own].double().reshape(tokens, groups, 1, dstate) for tensor in (B, C))

        h = state[source].double().reshape(rates.shape)
        if has_initial_state is not None and not has_initial_state[i]:
            h = torch.zeros_like(h)
        y = torch.empty_like(inputs)
        for t in range(tokens):
            h = h * torch.exp(steps[t, ..., None] * rates) + inputs[t, ..., None] * b[t]
            y[t] = (h * c[t]).sum(-1)
            if chunk_size and (t + 1) % chunk_size == 0:
                store(h, slot_in(chunk_state_indices, i, t // chunk_size, None))
        store(h, slot_in(dst_state_batch_indices, i, 0, source))

        if D is not None:
            y = y + by_row(D) * by_row(x[own])
        if z is not None:
            y = y * silu(by_row(z[own]))
        out[own] = y.reshape(out[own].shape)
    return out
