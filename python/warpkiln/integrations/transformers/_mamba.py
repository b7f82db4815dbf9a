"""The decode step of Mamba layers, and of others that use the same convolution.

Each model's `forward` calls functions of its own file. Replacing those would switch every model of
the family, so a patched module runs a copy of `forward` that sees ours under their names.
"""

import inspect
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from torch import Tensor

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


_OURS: dict[str, tuple[Callable[..., Tensor], str]] = {
    "causal_conv1d_update": (causal_conv1d_update, "causal_conv1d_update"),
    "mamba_selective_state_update": (_state_update, "selective_state_update"),
    "mamba2_selective_state_update": (_state_update, "selective_state_update"),
}
_FORWARDS: dict[type, Callable[..., Any]] = {}


def switch_for(name: str, module: Any) -> Switch | None:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    ops = [op for called, (_, op) in _OURS.items() if code and called in code.co_names]
    if not ops:
        return None
    activation = getattr(module, "activation", None)
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"{name}.activation is {activation!r}, expected 'silu'")
    _forward_of(type(module))  # Now, since torch.compile cannot trace the copying.
    return Switch(_forward, ", ".join(ops))


def _forward(self: Any, *args: Any, **keywords: Any) -> Any:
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
        del names["__name__"]  # Or torch.compile would look the names up in the original file.
    copy = FunctionType(function.__code__, names, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
