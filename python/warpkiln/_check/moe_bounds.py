"""The bound that each element of an expert layer's result is held to.

The down projection's input is rounded, so the smallest error before it can move a value by a whole
step. The worst case of the up projection would allow every value a step, and test little. So a sum
must lie between the exact one and the grouped product's, which has checks of its own, and only the
values that are next to a tie are allowed a step.
"""

from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import reference
from warpkiln._check import activation_bounds, bounds
from warpkiln.reference._fp8 import fp8_values
from warpkiln.reference._groups import of_expert
from warpkiln.reference._moe import inner_dtype, local_ids
from warpkiln.reference._mx import mx_values
from warpkiln.reference._product import activate

_SUM_ERROR = 2**-20  # Relative, of a weighted sum in float32 over a token's experts.


def _weights(call: dict[str, Any], name: str, expert: int) -> tuple[Tensor, Tensor]:
    """An expert's matrix and bias, in float64."""
    codes, scale = call[f"w_{name}"][expert], call[f"w_{name}_scale"]
    if (format := call.get("format", "fp8")) == "fp8":
        w = fp8_values(codes, of_expert(scale, expert))
    else:
        factor = of_expert(call.get(f"w_{name}_global_scale"), expert)
        w = mx_values(codes, scale[expert], format, factor)
    bias = call.get(f"{name}_bias")
    return w, w.new_zeros(()) if bias is None else bias[expert].double()


def _grouped_up(call: dict[str, Any], rows: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """What the up projection multiplies, and the grouped product's sums."""
    w, scale = call["w_up"], call["w_up_scale"]
    options: dict[str, Any] = {
        "offsets": ends,
        "bias": call.get("up_bias"),
        "out_dtype": torch.float32,
    }
    if (format := call.get("format", "fp8")) != "fp8":
        options["b_global_scale"] = call.get("w_up_global_scale")
        return rows.double(), wk.mx_gemm(rows, w, None, scale, b_format=format, **options)
    a, a_scale = reference.quantize_fp8(rows)
    sums = wk.fp8_grouped_gemm(a, w, a_scale, scale, batch_invariant=True, **options)
    return reference.dequantize_fp8(a, a_scale, dtype=torch.float64), sums


def _quantised_ends(ends: Tensor) -> Tensor:
    """The extremes of FP8 values whose originals lie between `ends[0]` and `ends[1]`."""
    least = ends[0].clamp(min=0) - ends[1].clamp(max=0)
    scales = reference.quantize_fp8(torch.stack([least, ends.abs().amax(0)]))[1].double()
    scales = scales.repeat_interleave(128, -1)[..., : ends.shape[-1]]
    codes = (ends[:, None] / scales).float().clamp(-448, 448).to(torch.float8_e4m3fn)
    return (codes.double().flatten(0, 1)[:, None] * scales).flatten(0, 1)


def _inner_and_slack(call: dict[str, Any], sums: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
    """The down projection's input, and how far from it a right kernel's may be."""
    activation, format = call.get("activation", "silu"), call.get("format", "fp8")
    constants = {name: call[name] for name in ("swiglu_alpha", "swiglu_limit") if name in call}
    h = activate(sums, activation, **constants)
    slack = activation_bounds.error_after(activation, sums, error, **constants)
    ends = torch.stack([h - slack, h + slack]).to(inner_dtype(call["x"], format)).double()
    ends = _quantised_ends(ends) if format == "fp8" else ends
    return (ends.amax(0) + ends.amin(0)) / 2, (ends.amax(0) - ends.amin(0)) / 2


def exact_and_error(call: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """`call` has the arguments of `moe`, on the device that will run it."""
    x, topk_ids, experts = call["x"], call["topk_ids"], len(call["w_up"])
    tokens = x.shape[:-1].numel()
    ids, pairs = local_ids(topk_ids.flatten(), call.get("expert_map"), experts).sort(stable=True)
    token = pairs // max(topk_ids.shape[-1], 1)
    ends = ids.bincount(minlength=experts)[:experts].cumsum(0).int()
    rows, grouped = _grouped_up(call, x.reshape(tokens, x.shape[-1])[token], ends)
    is_fp8 = call.get("format", "fp8") == "fp8"
    share = bounds.FP8_RANDOM_DATA if is_fp8 else bounds.FLOAT32_RANDOM_DATA

    exact, total_error = rows.new_zeros(2, tokens, x.shape[-1])
    for expert in ids[ids < experts].unique().tolist():
        own = ids == expert
        w, bias = _weights(call, "up", expert)
        sums = rows[own] @ w.T + bias
        half = (grouped[own] - sums) / 2
        error = bounds.FLOAT32_RANDOM_DATA * (rows[own].abs() @ w.abs().T + bias.abs())
        h, slack = _inner_and_slack(call, sums + half, half.abs() + error)

        w, bias = _weights(call, "down", expert)
        y = h @ w.T + bias
        error = (slack + share * h.abs()) @ w.abs().T + share * bias.abs()
        error = bounds.after_rounding(y, error, x.dtype) + _SUM_ERROR * y.abs()
        weight = call["topk_weights"].flatten()[pairs[own], None].double()
        exact.index_add_(0, token[own], weight * y)
        total_error.index_add_(0, token[own], weight.abs() * error)
    acc = rows.new_zeros(()) if call.get("acc") is None else call["acc"].double()
    return exact.view(x.shape) + acc, total_error.view(x.shape) + _SUM_ERROR * acc.abs()


def assert_expert_layer(got: Tensor, call: dict[str, Any]) -> None:
    bounds.assert_rounded(got, *exact_and_error(call))
    assert_near_reference(got, call)


def assert_near_reference(got: Tensor, call: dict[str, Any]) -> None:
    """The reference has its own up projection, so a few values land on the other side of a tie."""
    given = {k: v for k, v in call.items() if k not in ("out", "constant_weights", "kernel")}
    whole = reference.moe(**given, out_dtype=torch.float64)
    share = 2**-6 if call.get("format", "fp8") == "fp8" else 2**-8
    if (error := (got - whole).norm()) > share * whole.norm():
        raise AssertionError(f"the result as a whole is off by {error / whole.norm():.3g}")
