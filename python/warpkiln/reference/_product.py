"""What the matrix products share: their order of summation, and what follows the sums."""

import torch
from torch import Tensor
from torch.nn import functional

GATED = ("silu", "gelu_tanh", "gpt_oss")


def default_dtype(a: Tensor) -> torch.dtype:
    return torch.float16 if a.dtype == torch.float16 else torch.bfloat16


def result_columns(n: int, activation: str | None) -> int:
    return n // 2 if activation in GATED else n


def gate_and_up(y: Tensor, activation: str) -> tuple[Tensor, Tensor]:
    if activation == "gpt_oss":
        return y[..., 0::2], y[..., 1::2]
    return y[..., : y.shape[-1] // 2], y[..., y.shape[-1] // 2 :]


def activate(
    y: Tensor,
    activation: str | None = "silu",
    swiglu_alpha: float = 1.702,
    swiglu_limit: float = 7.0,
) -> Tensor:
    if activation is None:
        return y
    if activation == "relu2":
        return y.relu().square()
    gate, up = gate_and_up(y, activation)
    if activation == "silu":
        return functional.silu(gate) * up
    if activation == "gelu_tanh":
        return functional.gelu(gate, approximate="tanh") * up
    if activation != "gpt_oss":
        raise ValueError(f"activation is {activation!r}, expected None, 'relu2' or one of {GATED}")
    gate = gate.clamp(max=swiglu_limit)
    return (up.clamp(-swiglu_limit, swiglu_limit) + 1) * gate * torch.sigmoid(swiglu_alpha * gate)


def product(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    activation: str | None,
    acc: Tensor | None,
    batch_invariant: bool,
) -> Tensor:
    """`activation(a @ b.T + bias) + acc`, where `a` and `b` are float64."""
    if batch_invariant and a.numel() and a.dim() > 1:
        # The order of a library's sums, and its choice of vector code, depend on the shape and on
        # the alignment.
        b = b.contiguous()
        weights = b if b.dim() == 3 else [b] * len(a)
        parts = zip(a, weights, strict=True)
        y = torch.stack([product(x.clone(), w, bias, activation, None, True) for x, w in parts])
    else:
        y = a @ b.mT
        y = activate(y if bias is None else y + bias.double(), activation)
    return y if acc is None else y + acc.double()
