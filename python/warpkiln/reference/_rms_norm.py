"""RMS normalisation in float64."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from warpkiln.reference._fp8 import quantize_fp8


@torch.no_grad()
def rms_norm(
    x: Tensor,
    weight: Tensor | None,
    eps: float = 1e-6,
    *,
    residual: Tensor | None = None,
    gate: Tensor | None = None,
    group_size: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As `warpkiln.rms_norm`. `out` may also be float64."""
    out = torch.empty_like(x) if out is None else out
    if x.numel() == 0:
        return out
    h = (x if residual is None else residual.copy_(x.float() + residual.float())).double()
    if gate is not None:
        h = h * silu(gate.double())
    groups = h.unflatten(-1, (-1, group_size or x.shape[-1]))
    y = (groups * (groups.square().mean(-1, keepdim=True) + eps).rsqrt()).flatten(-2)
    return out.copy_(y if weight is None else y * weight.double())


def rms_norm_fp8(
    x: Tensor,
    weight: Tensor | None,
    eps: float = 1e-6,
    *,
    residual: Tensor | None = None,
    gate: Tensor | None = None,
    group_size: int | None = None,
    block: Sequence[int | None] = (1, 128),
) -> tuple[Tensor, Tensor]:
    y = rms_norm(x, weight, eps, residual=residual, gate=gate, group_size=group_size)
    return quantize_fp8(y, (1, block[1] or x.shape[-1]))
