"""Carries the bound on a product's sums through its activation, as docs/products.md has it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_ULP = 2**-24  # Half the spacing of float32, relative to a value.


class _Gate(NamedTuple):
    """`g * sigmoid(exponent(g))`, which falls up to `lowest` and rises from there."""

    exponent: Callable[[Tensor], Tensor]
    lowest: float

    def __call__(self, g: Tensor) -> Tensor:
        return g * self.exponent(g).sigmoid()


def _gate(activation: str, swiglu_alpha: float) -> _Gate:
    if activation == "gelu_tanh":
        return _Gate(lambda g: (8 / torch.pi) ** 0.5 * (g + 0.044715 * g**3), -0.752461422071)
    alpha = swiglu_alpha if activation == "gpt_oss" else 1
    return _Gate(lambda g: alpha * g, -1.278464542761 / alpha)


def operands(y: Tensor, activation: str) -> tuple[Tensor, Tensor]:
    """For each column of the result, the two sums that it is made of."""
    if activation == "relu2":
        return y, y
    if activation == "gpt_oss":
        return y[..., 0::2], y[..., 1::2]
    return y[..., : y.shape[-1] // 2], y[..., y.shape[-1] // 2 :]


def error_after(
    activation: str,
    sums: Tensor,
    error: Tensor,
    swiglu_alpha: float = 1.702,
    swiglu_limit: float = 7.0,
) -> Tensor:
    """How far a float32 activation may be off if each of its exact `sums` is off by `error`."""
    if activation == "relu2":
        return (sums + error).relu().square() * (1 + 2 * _ULP) - sums.relu().square()
    # Each is the lowest value that a kernel may have, the exact one, and the highest.
    gates, ups = operands(torch.stack([sums - error, sums, sums + error]), activation)
    if activation == "gpt_oss":
        gates, ups = gates.clamp(max=swiglu_limit), ups.clamp(-swiglu_limit, swiglu_limit) + 1
    gate = _gate(activation, swiglu_alpha)
    dip = torch.full_like(gates[:1], gate.lowest).clamp(gates[:1], gates[2:])
    points = torch.cat([gates, dip])
    values = gate(points)
    carried = (values[:, None] * ups - values[1] * ups[1]).abs().amax((0, 1))

    # ex2.approx and rcp.approx, and the rounding of the exponent. A tiny sigmoid may be lost: GPUs
    # flush it to zero, and the reference's 1 + tanh cancels.
    relative = (16 + 8 * (-gate.exponent(points)).clamp(0, 128)) * _ULP
    own = relative * values.abs() + points.abs() * 2**-52 + 2**-125
    return carried + own.amax(0) * ups.abs().amax(0)
