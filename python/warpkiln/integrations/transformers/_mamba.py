"""Mamba layers, and others that use the same convolution.

Each model's `forward` calls functions of its own file. Replacing those would switch every model of
the family, so a patched module runs copies of `forward`, and of the functions between, that see
ours under their names.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor

from warpkiln.compat.causal_conv1d import causal_conv1d_fn
from warpkiln.compat.mamba_ssm import mamba_chunk_scan_combined, selective_scan_fn
from warpkiln.integrations.transformers._forward import Switch
from warpkiln.ops._causal_conv1d import causal_conv1d_update
from warpkiln.ops._ssu import selective_state_update


def _state_update(
    *tensors: Tensor,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    **model_keywords: Any,
) -> Tensor:
    """Models also pass on their own keywords, such as `use_cache`, which transformers drops too."""
    state, x, dt, A, B, C, D = tensors
    return selective_state_update(
        state, x, dt, A, B, C, D, z, dt_bias, dt_softplus, state_batch_indices
    )


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    seq_idx: Tensor | None = None,
    **model_keywords: Any,
) -> Any:
    if dilation != 1:
        raise NotImplementedError(f"dilation is {dilation}, expected 1")
    return causal_conv1d_fn(x, weight, bias, seq_idx, activation=activation)


def _dropping_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    known = tuple(inspect.signature(function).parameters)
    return lambda *args, **keywords: function(
        *args, **{k: keywords[k] for k in known if k in keywords}
    )


_OURS: dict[str, tuple[Callable[..., Any], str]] = {
    "causal_conv1d_fn": (_convolve, "causal_conv1d_update"),
    "mamba_selective_scan": (_dropping_keywords(selective_scan_fn), "selective_scan"),
    "mamba2_chunk_scan": (_dropping_keywords(mamba_chunk_scan_combined), "selective_scan"),
    "causal_conv1d_update": (causal_conv1d_update, "causal_conv1d_update"),
    "mamba_selective_state_update": (_state_update, "selective_state_update"),
    "mamba2_selective_state_update": (_state_update, "selective_state_update"),
}
MISSED = "this release of transformers takes its decode step in a way that we do not know"
_FORWARDS: dict[type, Callable[..., Any]] = {}


def switch_for(name: str, module: Any) -> Switch | None:
    ops = _ops_called_by(type(module).forward)
    if not ops:
        return None
    activation = getattr(module, "activation", None)
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"{name}.activation is {activation!r}, expected 'silu'")
    _forward_of(type(module))  # Now, since torch.compile cannot trace the copying.
    return Switch(_forward, ", ".join(ops))


def is_missed(module: Any) -> bool:
    """Whether it is a Mamba layer whose state update we cannot switch."""
    is_mamba = all(hasattr(module, attribute) for attribute in ("A_log", "D", "conv1d"))
    return is_mamba and "selective_state_update" not in _ops_called_by(type(module).forward)


@cache
def _ops_called_by(forward: Any) -> tuple[str, ...]:
    called = {name for each in (forward, *_callers(forward).values()) for name in _names_in(each)}
    return tuple(sorted({op for name, (_, op) in _OURS.items() if name in called}))


def _names_in(function: Any) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_names if code else ()


def _callers(function: Any) -> dict[str, Any]:
    """The functions that it calls, by name, which call one that we replace."""
    callers = {}
    for name in _names_in(function):
        callee = inspect.unwrap(function).__globals__.get(name)
        if isinstance(callee, torch.nn.Module):  # What the kernels package makes of a function.
            callee = inspect.getclosurevars(type(callee).forward).nonlocals.get("func")
        if inspect.isfunction(callee) and name not in _OURS and _OURS.keys() & _names_in(callee):
            callers[name] = callee
    return callers


def _forward(self: Any, *args: Any, **keywords: Any) -> Any:
    if self.training and torch.is_grad_enabled():  # Our ops have no gradients.
        return type(self).forward(self, *args, **keywords)
    return _forward_of(type(self))(self, *args, **keywords)


def _forward_of(cls: Any) -> Callable[..., Any]:
    if cls not in _FORWARDS:
        _FORWARDS[cls] = _with_our_functions(cls.forward)
    return _FORWARDS[cls]


def _with_our_functions(function: Any) -> Callable[..., Any]:
    names, closure = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        closure = tuple(
            CellType(_with_our_functions(inner)) if cell.cell_contents is inner else cell
            for cell in closure
        )
    else:
        names = {**names, **{called: ours for called, (ours, _) in _OURS.items()}}
        names.update((name, _with_our_functions(f)) for name, f in _callers(function).items())
        del names["__name__"]  # Or torch.compile would look the names up in the original file.
    copy = FunctionType(function.__code__, names, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
