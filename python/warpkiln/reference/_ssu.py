"""Mamba's selective state update in float64, one sequence and one token at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import silu

from warpkiln.reference._sequences import lookup, spans
from warpkiln.reference._state_formats import quantize_int16, round_stochastically


@dataclass
class _Cache:
    """Stored states: `state` by slot, or the intermediate states by (entry, token)."""

    values: Tensor
    scales: Tensor | None
    seed: Tensor | None

    def load(self, *index: int) -> Tensor:
        values = self.values[index].to(torch.float64, copy=True)
        if self.scales is None:
            return values
        return values * self.scales[index].reshape(*values.shape[:-1], 1)

    def store(self, values: Tensor, source_slot: int, *index: int) -> None:
        if self.scales is not None:
            values, scales = quantize_int16(values)
            self.scales[index].copy_(scales.reshape(self.scales[index].shape))
        elif self.seed is not None:
            values = round_stochastically(values, self.values.dtype, int(self.seed), source_slot)
        self.values[index].copy_(values.reshape(self.values[index].shape))


def _sequences(x: Tensor, cu_seqlens: Tensor | None) -> list[list[tuple[int, ...]]]:
    """For each sequence, the index into `x` of each of its tokens."""
    if cu_seqlens is not None:
        return [[(i,) for i in range(s.start, s.stop)] for s in spans(cu_seqlens, len(x))]
    if x.dim() == 4:
        return [[(i, t) for t in range(x.shape[1])] for i in range(len(x))]
    return [[(i,)] for i in range(len(x))]


@torch.no_grad()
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
) -> Tensor:
    """As `warpkiln.selective_state_update`. `out` and the states may also be float64."""
    out = x.new_zeros(x.shape) if out is None else out.zero_()
    if out.numel() == 0:
        return out
    slots, (dim, dstate) = len(state), state.shape[-2:]
    heads = state.shape[1] if state.dim() == 4 else 1
    groups = B.shape[-2] if B.dim() > 2 else 1

    def per_row(tensor: Tensor) -> Tensor:
        return tensor.double().reshape(heads, dim, 1)

    def per_column(tensor: Tensor) -> Tensor:
        return tensor.double().reshape(groups, 1, dstate).repeat_interleave(heads // groups, 0)

    def advance(h: Tensor, token: tuple[int, ...]) -> Tensor:
        step = per_row(dt[token]) + (0 if dt_bias is None else per_row(dt_bias))
        if dt_softplus:
            step = torch.logaddexp(step, torch.zeros_like(step))
        h = h * torch.exp(step * A.double()) + step * per_row(x[token]) * per_column(B[token])
        y = (h * per_column(C[token])).sum(-1, keepdim=True)
        if D is not None:
            y = y + per_row(D) * per_row(x[token])
        if z is not None:
            y = y * silu(per_row(z[token]))
        out[token].copy_(y.reshape(out[token].shape))
        # Tokens hand on a float32 state, whether they share a call or not.
        return h if state.dtype == torch.float64 else h.float().double()

    cache = _Cache(state, state_scale, rand_seed)
    buffer = intermediate_states_buffer
    if buffer is None:
        buffer = state.new_empty(0, 0)
    history = _Cache(buffer, intermediate_state_scales, rand_seed)
    destinations, parents = dst_state_batch_indices, retrieve_parent_token

    for i, tokens in enumerate(_sequences(x, cu_seqlens)):
        source: int | None = i
        if state_batch_indices is not None:
            column = 0 if num_accepted_tokens is None else max(int(num_accepted_tokens[i]) - 1, 0)
            source = lookup(state_batch_indices, i, column, slots, pad_slot_id)
        if source is None:
            continue
        entry = source if intermediate_state_indices is None else int(intermediate_state_indices[i])
        steps = buffer.shape[1] if 0 <= entry < len(buffer) else 0
        if parents is not None and steps == 0:
            continue

        h = cache.load(source)
        for t, token in enumerate(tokens):
            parent = None if parents is None else lookup(parents, i, t, t)
            if parent is not None and parent != t - 1:
                h = history.load(entry, parent)
            h = advance(h, token)
            if t < steps:
                history.store(h, source, entry, t)

            slot: int | None = source
            if destinations is not None and destinations.dim() == 2:
                slot = lookup(destinations, i, t, slots, pad_slot_id)
            elif t + 1 < len(tokens):
                slot = None
            elif destinations is not None:
                slot = lookup(destinations, i, 0, slots, pad_slot_id)
            if slot is not None and not disable_state_update:
                cache.store(h, source, slot)
    return out
