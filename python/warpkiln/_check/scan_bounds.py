"""The bound of docs/scan.md, for a call of `selective_scan` given as keyword arguments."""

import torch
from torch import Tensor

from warpkiln import reference
from warpkiln._check.mamba_bounds import Call, rounding_bound

# Bfloat16 roundings that a term may meet on the tensor cores, by the dtype of x, B and C. One of
# them stands for the errors of the float32 sums within a chunk.
_ROUNDINGS = {torch.bfloat16: 3, torch.float16: 6}
_FLUSHED = 2.0**-100  # Stands for the terms whose decay is below float32's range.


def exact(call: Call, *, magnitudes: bool = False) -> dict[str, Tensor]:
    """The output and the state in float64. With `magnitudes`, every term counts as positive."""
    wide = call | {"state": call["state"].to(torch.float64, copy=True)}
    wide["out"] = torch.empty_like(call["x"], dtype=torch.float64)
    if magnitudes:
        signed = [name for name in ("state", "x", "B", "C", "D") if wide.get(name) is not None]
        wide |= {name: wide[name].abs() for name in signed}
    reference.selective_scan(**wide)
    return {name: wide[name].abs() if magnitudes else wide[name] for name in ("out", "state")}


def may_use_tensor_cores(call: Call) -> bool:
    dtype, rates = call["x"].dtype, call["A"].flatten(-2)
    narrow = dtype in _ROUNDINGS and call["B"].dtype == call["C"].dtype == dtype
    return narrow and bool((rates == rates[..., :1]).all())


def relative_bound(call: Call, tensor_cores: bool) -> float:
    def largest(tensor: Tensor | None) -> float:
        return tensor.abs().max().item() if tensor is not None and tensor.numel() else 0

    x, bias = call["x"], call.get("dt_bias")
    tokens = x.shape[1] if x.dim() == 4 else len(x)
    raw = call["dt"].double() + (0 if bias is None else bias)
    step = torch.nn.functional.softplus(raw) if call.get("dt_softplus") else raw
    if call.get("dt_limit") is not None:
        step = step.clamp(*call["dt_limit"])
    exponent = min(88, tokens * largest(step) * largest(call["A"]))
    units = call["state"].shape[-1] + 16 * tokens + (1 + exponent) * (16 + 3 * largest(raw))
    units += 8 + 2 * largest(call.get("z"))
    return float(units) * 2.0**-24 + (_ROUNDINGS[x.dtype] * 2.0**-8 if tensor_cores else 0)


def bounds(call: Call, want: dict[str, Tensor], tensor_cores: bool) -> dict[str, Tensor]:
    """How far each element may be from `want`. That is 0 for padding, and for other slots."""
    magnitudes, share = exact(call, magnitudes=True), relative_bound(call, tensor_cores)
    written = {
        "out": magnitudes["out"] != 0,
        "state": (want["state"] != call["state"]).any(-1, keepdim=True),
    }
    dtypes = {"out": call["out" if "out" in call else "x"].dtype, "state": call["state"].dtype}
    errors = {name: share * magnitude + _FLUSHED for name, magnitude in magnitudes.items()}
    return {
        name: (error + rounding_bound(want[name].abs() + error, dtypes[name])) * written[name]
        for name, error in errors.items()
    }
