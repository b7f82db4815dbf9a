"""The bound that each element of an expert layer's result is held to.

The down projection's input is rounded, so the smallest error before it can move a value by a whole
step. The truth therefore starts from the up projection as the grouped product gives it, which has
checks of its own, and allows a step only to the values that are next to a tie.
"""

from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import reference
from warpkiln._check import bounds
from warpkiln.reference._product import activate

_ACTIVATION_ERROR = 2**-16  # Relative, of float32 arithmetic with an approximate exponential.
_SUM_ERROR = 2**-20  # Relative, of a weighted sum in float32 over a token's experts.


def _rounded_and_slack(h: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The down projection's input, and how far from it a right kernel's may be."""
    scale = torch.ones_like(h)
    if dtype == torch.float8_e4m3fn:
        scale = reference.quantize_fp8(h.float())[1].repeat_interleave(128, 1)[:, : h.shape[1]]
    low, high = ((h * (1 + s * _ACTIVATION_ERROR) / scale).to(dtype).double() for s in (-1, 1))
    return low * scale, (high - low).abs() * scale + _ACTIVATION_ERROR * h.abs()


def exact_and_error(
    x: Tensor,
    w_up: Tensor,
    w_up_scale: Tensor,
    w_down: Tensor,
    w_down_scale: Tensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    format: str = "fp8",
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    **activation: Any,
) -> tuple[Tensor, Tensor]:
    tokens, experts = x.shape[:-1].numel(), len(w_up)
    ids = topk_ids.flatten().long()
    ids, pairs = ids.where((ids >= 0) & (ids < experts), experts).sort(stable=True)
    token = pairs // max(topk_ids.shape[-1], 1)
    rows = x.reshape(tokens, x.shape[-1])[token]
    ends = ids.bincount(minlength=experts)[:experts].cumsum(0).int()
    if format == "fp8":
        a, a_scale = wk.quantize_fp8(rows)
        up = wk.fp8_grouped_gemm(
            a, w_up, a_scale, w_up_scale, offsets=ends, bias=up_bias, out_dtype=x.dtype
        )
        w = reference.dequantize_fp8(w_down, w_down_scale, (128, 128), dtype=torch.float64)
        stored, share = a.dtype, bounds.FP8_RANDOM_DATA
    else:
        up = wk.mx_gemm(rows, w_up, None, w_up_scale, b_format=format, offsets=ends, bias=up_bias)
        w = reference.dequantize_mx(w_down, w_down_scale, format, dtype=torch.float64)
        stored, share = x.dtype, bounds.FLOAT32_RANDOM_DATA
    h, slack = _rounded_and_slack(activate(up.double(), **activation), stored)

    exact, total_error = w.new_zeros(2, tokens, x.shape[-1])
    for expert in ids[ids < experts].unique().tolist():
        own = ids == expert
        bias = w.new_zeros(()) if down_bias is None else down_bias[expert].double()
        y = h[own] @ w[expert].T + bias
        error = (slack + share * h.abs())[own] @ w[expert].abs().T + share * bias.abs()
        error = bounds.after_rounding(y, error, x.dtype) + _SUM_ERROR * y.abs()
        weight = topk_weights.flatten()[pairs[own], None].double()
        exact.index_add_(0, token[own], weight * y)
        total_error.index_add_(0, token[own], weight.abs() * error)
    return exact.view(x.shape), total_error.view(x.shape)


def assert_expert_layer(got: Tensor, call: dict[str, Any]) -> None:
    """`call` has the arguments of `moe`, but for `out`, on the device that computed `got`."""
    bounds.assert_rounded(got, *exact_and_error(**call))
    assert_near_reference(got, call)


def assert_near_reference(got: Tensor, call: dict[str, Any]) -> None:
    """The reference has its own up projection, so a few values land on the other side of a tie."""
    whole = reference.moe(**call, out_dtype=torch.float64)
    share = 2**-6 if call.get("format", "fp8") == "fp8" else 2**-8
    if (error := (got - whole).norm()) > share * whole.norm():
        raise AssertionError(f"the result as a whole is off by {error / whole.norm():.3g}")
