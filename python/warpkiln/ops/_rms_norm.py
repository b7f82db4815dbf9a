"""RMS normalisation, with the residual sum before it and FP8 quantisation after it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor


def _on_cpu(
    x: Tensor,
    weight: Tensor | None,
    out: Tensor,
    eps: float,
    residual: Tensor | None,
    gate: Tensor | None,
    group_size: int | None,
    scale: Tensor | None,
) -> None:
    if scale is None:
        reference.rms_norm(
            x, weight, eps, residual=residual, gate=gate, group_size=group_size, out=out
        )
        return
    block = (1, None if scale.shape[-1] == 1 else 128)
    codes, scales = reference.rms_norm_fp8(
        x, weight, eps, residual=residual, gate=gate, group_size=group_size, block=block
    )
    out.copy_(codes)
    scale.copy_(scales)


_ARGUMENTS = (
    "(Tensor x, Tensor? weight, Tensor(a!) out, float eps, Tensor(b!)? residual, Tensor? gate,"
    " int? group_size, Tensor(c!)? scale) -> ()"
)
# One binding under two names, so that a trace or an error says which function was called.
_rms_norm = define_op(f"rms_norm{_ARGUMENTS}", _C.rms_norm, _on_cpu)
_rms_norm_fp8 = define_op(f"rms_norm_fp8{_ARGUMENTS}", _C.rms_norm, _on_cpu)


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
    """Return `x / sqrt(mean(x ** 2) + eps) * weight` along the last dimension.

    Values are bfloat16, float16 or float32, each on its own.

    Args:
        x: `(..., K)`.
        weight: `(K,)`, or None for ones.
        eps: Is added to the mean.
        residual: Shaped like `x`. It becomes `x + residual` in place, and that sum is normalised.
        gate: Shaped like `x`. The input is multiplied by `silu(gate)` first, as in Mamba-2.
        group_size: The columns that share a mean. It divides K, which is the default.
        out: Shaped like `x`, to write into. The default has the dtype of `x`.
    """
    require_tensor("x", x)
    if out is None:
        out = x.new_empty(x.shape)
    _rms_norm(x, weight, out, eps, residual, gate, group_size, None)
    return out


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
    """Return the codes and scales of `quantize_fp8(rms_norm(...), block)`, from one kernel.

    `block` is `(1, 128)`, or `(1, None)` for one scale a row.
    """
    require_tensor("x", x)
    if not isinstance(block, (tuple, list)) or tuple(block) not in ((1, 128), (1, None)):
        raise ValueError(f"block is {block!r}, expected (1, 128) or (1, None)")
    blocks = [1 if block[1] is None else (size + 127) // 128 for size in x.shape[-1:]]
    q = x.new_empty(x.shape, dtype=torch.float8_e4m3fn)
    scale = x.new_empty((*x.shape[:-1], *blocks), dtype=torch.float32)
    _rms_norm_fp8(x, weight, q, eps, residual, gate, group_size, scale)
    return q, scale
