"""A mixture-of-experts layer."""

import torch
from torch import Tensor

from warpkiln.reference._fp8 import fp8_gemm
from warpkiln.reference._mx import mx_gemm
from warpkiln.reference._product import activate


def moe(
    x: Tensor,
    w_up: Tensor,
    w_up_scale: Tensor | None,
    w_down: Tensor,
    w_down_scale: Tensor | None,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    format: str = "fp8",
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: str = "silu",
    swiglu_alpha: float = 1.702,
    swiglu_limit: float = 7.0,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Each product's result is rounded to the dtype of `x`, as the kernels store it."""

    def project(
        a: Tensor, expert: int, b: Tensor, scale: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        scale, bias = (None if t is None else t[expert] for t in (scale, bias))
        if format == "fp8":
            y = fp8_gemm(a.float(), b[expert], None, scale, bias=bias, out_dtype=x.dtype)
        else:
            y = mx_gemm(a.to(x.dtype), b[expert], None, scale, b_format=format, bias=bias)
        return y.double()

    tokens = x.shape[:-1].numel()
    rows = x.reshape(tokens, x.shape[-1])
    ids, weights = (t.reshape(tokens, t.shape[-1]) for t in (topk_ids, topk_weights))
    total = torch.zeros_like(rows, dtype=torch.float64)
    for expert in ids[(ids >= 0) & (ids < len(w_up))].unique().tolist():
        token, slot = (ids == expert).nonzero().unbind(1)
        h = project(rows[token], expert, w_up, w_up_scale, up_bias)
        h = activate(h, activation, swiglu_alpha, swiglu_limit)
        y = project(h, expert, w_down, w_down_scale, down_bias)
        total.index_add_(0, token, weights[token, slot, None].double() * y)
    return total.reshape(x.shape).to(out_dtype or x.dtype)
