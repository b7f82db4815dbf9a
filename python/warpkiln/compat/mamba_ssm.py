"""In place of `mamba_ssm.ops.triton.selective_state_update`."""

from torch import Tensor

from warpkiln.ops import _ssu

__all__ = ["selective_state_update"]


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
