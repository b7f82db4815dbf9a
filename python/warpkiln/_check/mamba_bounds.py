"""The bounds of docs/state-update.md, for a call given as keyword arguments."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import reference

Call = dict[str, Any]
STORED = {"state": "state_scale", "intermediate_states_buffer": "intermediate_state_scales"}
WRITTEN = ["out", *STORED, *STORED.values()]


def indices_on_cpu(call: Call) -> Call:
    """The references read them one by one."""
    dtypes = (torch.int32, torch.int64)
    return call | {n: t.cpu() for n, t in call.items() if getattr(t, "dtype", None) in dtypes}


def decoded(call: Call, name: str) -> Tensor:
    """A stored state's values in float64."""
    values: Tensor = call[name].to(torch.float64, copy=True)
    scale: Tensor | None = call.get(STORED[name])
    return values if scale is None else values * scale.reshape(*values.shape[:-1], 1)


def exact(call: Call, *, magnitudes: bool = False) -> dict[str, Tensor]:
    """What the call writes, in float64 and with no rounding at all.

    With `magnitudes`, every term counts as positive. Rounding errors are relative to that.
    """
    skipped = {"rand_seed", "batch_invariant", *STORED.values()}
    wide = {name: value for name, value in call.items() if name not in skipped}
    wide.update({name: decoded(call, name) for name in STORED if name in call})
    wide["out"] = torch.empty_like(call["out"], dtype=torch.float64)
    if magnitudes:
        wide.update(
            {name: wide[name].abs() for name in ["x", "B", "C", "D", *STORED] if name in wide}
        )
    reference.selective_state_update(**wide)
    return {
        name: wide[name].abs() if magnitudes else wide[name] for name in WRITTEN if name in wide
    }


def relative_bound(call: Call) -> float:
    """The bound of docs/state-update.md on float32's errors, as a share of the magnitudes."""

    def largest(tensor: Tensor) -> float:
        return tensor.abs().max().item() if tensor.numel() else 0

    x, dstate = call["x"], call["state"].shape[-1]
    tokens = x.shape[1] if x.dim() == 4 else 1
    if "cu_seqlens" in call:
        tokens = len(x)
    raw = call["dt"].double() + call.get("dt_bias", 0)
    step = torch.nn.functional.softplus(raw) if call.get("dt_softplus") else raw
    exponent = largest(step) * largest(call["A"])
    per_token = (1 + exponent) * (16 + 3 * largest(raw))
    gate = 8 + 2 * largest(call["z"]) if "z" in call else 0
    return float(dstate + tokens * per_token + gate) * 2.0**-24


def rounding_bound(values: Tensor, dtype: torch.dtype, stochastic: bool = False) -> Tensor:
    """The most that storing `values` as `dtype` moves each."""
    if dtype == torch.int16:
        return torch.nn.functional.pad(values, (0, 1)).amax(-1, keepdim=True) * (0.51 / 32767)
    info = torch.finfo(dtype)
    return values.clamp(min=info.tiny) * info.eps * (1 if stochastic else 0.5)


def bounds(call: Call, want: dict[str, Tensor]) -> dict[str, Tensor]:
    """For each element that the call may write, how far it may be from `want`."""
    magnitude, share = exact(call, magnitudes=True), relative_bound(call)
    state_dtype, stochastic = call["state"].dtype, "rand_seed" in call
    errors = {name: share * value for name, value in magnitude.items()}
    if "retrieve_parent_token" in call:
        # Each step back to a parent reads a rounded state, whose error then decays like a state.
        history = magnitude["intermediate_states_buffer"]
        worst = rounding_bound(history.amax((0, 1)), state_dtype, stochastic) * history.shape[1]
        errors = {name: error + worst for name, error in errors.items() if name != "out"}
        gate = call["z"].double().abs() if "z" in call else 1
        projection = call["C"].double().abs().sum(-1).amax()
        errors["out"] = share * magnitude["out"] + worst.amax(-1) * projection * gate
    for name, error in errors.items():
        size = want[name].abs() + error
        if name == "out":
            errors[name] = (error + rounding_bound(size, call["out"].dtype)) * (
                magnitude[name] != 0
            )
        else:
            written = (want[name] != decoded(call, name)).any(-1, keepdim=True)
            errors[name] = (error + rounding_bound(size, state_dtype, stochastic)) * written
    return errors


def convolution(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    """A convolution step's exact output, how far each element may be off, and the new state."""
    x, state = call["x"], call["conv_state"].clone()
    wide = {"conv_state": state, "out": torch.empty_like(x, dtype=torch.float64)}
    sizes = {n: call[n].abs() for n in ("x", "conv_state", "weight", "bias") if call[n] is not None}
    sizes |= {"activation": None, "out": wide["out"].clone()}
    want = reference.causal_conv1d_update(**call | wide)
    magnitude = reference.causal_conv1d_update(**call | sizes)
    error = (2 * call["weight"].shape[1] + 8) * 2.0**-24 * magnitude
    return want, error + rounding_bound(want.abs() + error, x.dtype), state
