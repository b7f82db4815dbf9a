"""In place of the `causal_conv1d` package, for inference."""

import torch
from torch import Tensor

from warpkiln.compat._packing import offsets_of, require_shape
from warpkiln.ops._causal_conv1d import causal_conv1d_update

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Convolve `x`, `(batch, dim, tokens)`. The states are `(batch, dim, width - 1)`.

    With `seq_idx`, each run of equal labels starts from zeros, and a negative label gives zeros.
    """
    if x.dim() != 3:
        raise ValueError(f"x has shape {tuple(x.shape)}, expected (batch, dim, tokens)")
    (batch, dim, tokens), length = x.shape, max(weight.shape[-1] - 1, 0)
    if seq_idx is not None:
        if initial_states is not None or return_final_states:
            raise ValueError("seq_idx is given, expected None beside initial or final states")
        offsets = offsets_of(seq_idx, batch, tokens)
        slots = torch.arange(len(offsets) - 1, device=x.device)
        out = causal_conv1d_update(
            x.mT.flatten(0, 1),
            x.new_zeros(len(slots), length, dim).mT,
            weight,
            bias,
            activation,
            conv_state_indices=slots.where(seq_idx.flatten()[offsets[:-1]] >= 0, -1),
            cu_seqlens=offsets,
        )
        return out.view(batch, tokens, dim).mT

    require_shape("initial_states", initial_states, (batch, dim, length))
    require_shape("final_states_out", final_states_out, (batch, dim, length))
    state = x.new_zeros(batch, length, dim).mT if initial_states is None else initial_states.clone()
    out = causal_conv1d_update(x, state, weight, bias, activation)
    if not return_final_states:
        return out
    return out, state if final_states_out is None else final_states_out.copy_(state)
