"""In place of `flashinfer.mamba`."""

import torch
from torch import Tensor

from warpkiln.compat._options import accept_hint
from warpkiln.ops import _ssu
from warpkiln.ops._dispatch import require_tensor

__all__ = ["selective_state_update"]

_ALGORITHMS = ("auto", "simple", "vertical", "horizontal", "async_horizontal")


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    pad_slot_id: int = -1,
    state_scale: Tensor | None = None,
    out: Tensor | None = None,
    disable_state_update: bool = False,
    intermediate_states_buffer: Tensor | None = None,
    intermediate_state_indices: Tensor | None = None,
    intermediate_state_scales: Tensor | None = None,
    rand_seed: Tensor | None = None,
    philox_rounds: int = 10,
    cache_steps: int = 0,
    algorithm: str = "auto",
    dst_state_batch_indices: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """`warpkiln.selective_state_update`, with the conventions of FlashInfer on Hopper.

    A call of several tokens that is given `intermediate_states_buffer` leaves `state` as it is.
    A padded sequence gives the output of a state of zeros.
    """
    accept_hint("backend", backend, "auto", "flashinfer", "cake")
    accept_hint("algorithm", algorithm, *_ALGORITHMS)
    if rand_seed is not None and philox_rounds < 1:
        raise ValueError(f"philox_rounds is {philox_rounds}, expected at least 1")
    require_tensor("x", x)
    packed = cu_seqlens is not None
    if cache_steps < packed:
        raise ValueError(f"cache_steps is {cache_steps}, expected at least {int(packed)}")
    several = cache_steps > 0 or x.dim() == 4
    if several and intermediate_states_buffer is not None:
        require_tensor("intermediate_states_buffer", intermediate_states_buffer)
        if intermediate_states_buffer.shape[1:2] != (cache_steps,):
            raise ValueError(
                f"intermediate_states_buffer has shape {tuple(intermediate_states_buffer.shape)},"
                f" expected cache_steps = {cache_steps} steps"
            )
        if dst_state_batch_indices is not None:
            raise ValueError(
                "dst_state_batch_indices is given, expected None beside intermediate_states_buffer"
            )
        disable_state_update = True

    batch = x.shape[:1].numel() if cu_seqlens is None else len(cu_seqlens) - 1

    def of_batch(table: Tensor | None) -> Tensor | None:
        # Servers keep one table for their largest batch.
        longer = isinstance(table, Tensor) and table.dim() and len(table) > batch
        return table[:batch] if table is not None and longer else table

    inputs = (x, dt, A, B, C, D, z, dt_bias, dt_softplus)
    slots, accepted = of_batch(state_batch_indices), of_batch(num_accepted_tokens)
    result = _ssu.selective_state_update(
        state,
        *inputs,
        slots,
        pad_slot_id=pad_slot_id,
        out=_like(out, x),
        dst_state_batch_indices=of_batch(dst_state_batch_indices),
        disable_state_update=disable_state_update,
        state_scale=state_scale,
        rand_seed=rand_seed,
        cu_seqlens=cu_seqlens,
        num_accepted_tokens=accepted,
        intermediate_states_buffer=intermediate_states_buffer,
        intermediate_state_scales=intermediate_state_scales,
        intermediate_state_indices=of_batch(intermediate_state_indices),
    )
    if slots is not None:
        # Padded sequences have got zeros. Now they alone run, from the zeros of slot 1.
        result += _ssu.selective_state_update(
            state.new_zeros((2, *state.shape[1:]), dtype=torch.float32),
            *inputs,
            torch.eq(slots, pad_slot_id, out=slots.new_empty(slots.shape)),
            pad_slot_id=0,
            out=result.new_empty(result.shape),
            disable_state_update=True,
            cu_seqlens=cu_seqlens,
            num_accepted_tokens=accepted,
        )
    if out is not None:
        return out
    # FlashInfer's result keeps the dimensions of heads and tokens that it adds to `x`.
    while not packed and result.dim() < (4 if several else 3):
        result = result.unsqueeze(1)
    return result


def _like(out: Tensor | None, x: Tensor) -> Tensor | None:
    """`out` without those added dimensions."""
    while isinstance(out, Tensor) and out.dim() > max(x.dim(), 1) and out.shape[1] == 1:
        out = out.squeeze(1)
    return out
