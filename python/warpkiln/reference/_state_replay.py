"""Mamba-2's replayed step in float64: the cached tokens one by one, and then the new one."""

import torch
from torch import Tensor
from torch.nn.functional import silu

from warpkiln.reference._sequences import lookup


@torch.no_grad()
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
    """As `warpkiln.selective_state_replay`. `out`, `state` and `dt_cache` may also be float64."""
    out = x.new_zeros(x.shape) if out is None else out.zero_()
    if out.numel() == 0:
        return out
    heads, window = x_cache.shape[1:3]
    steps = dt.double() + (0 if dt_bias is None else dt_bias.double())
    if dt_softplus:
        steps = torch.logaddexp(steps, torch.zeros_like(steps))

    def by_head(projection: Tensor) -> Tensor:
        return projection.double().repeat_interleave(heads // len(projection), 0)[:, None]

    def advance(h: Tensor, step: Tensor, inputs: Tensor, b: Tensor) -> Tensor:
        decay = torch.exp(step.double() * A.double()).where(step != 0, 1)
        return h * decay[:, None, None] + (step.double()[:, None] * inputs)[..., None] * by_head(b)

    for i, seen in enumerate(cache_seqlens.tolist()):
        table, pending = state_batch_indices, seen % window
        slot = i if table is None else lookup(table, i, 0, len(state), pad_slot_id)
        if slot is None:
            continue
        h = state[slot].double()
        for t in range(pending):
            h = advance(h, dt_cache[slot, :, t], x_cache[slot, :, t], B_cache[slot, :, t])
        h = advance(h, steps[i], x[i], B[i])
        if pending + 1 == window or (flush is not None and flush[i]):
            state[slot] = h
        else:
            for cache, new in ((dt_cache, steps), (x_cache, x), (B_cache, B)):
                cache[slot, :, pending] = new[i]

        y = (h * by_head(C[i])).sum(-1)
        if D is not None:
            y = y + D.double().reshape(heads, -1) * x[i]
        out[i] = y if z is None else y * silu(z[i].double())
    return out
