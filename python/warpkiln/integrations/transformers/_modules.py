"""What kinds of module transformers' models have, and what they do with their weights."""

import dis
import inspect
from functools import cache
from typing import Any

import torch

_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu2",
}
GATED = ("silu", "gelu_tanh")  # Our products put these on a gate.


def activation_name(act_fn: object) -> str | None:
    """As our products know it."""
    return _ACTIVATIONS.get(type(act_fn).__name__)


def is_experts(module: torch.nn.Module) -> bool:
    """Whether it follows transformers' interface for experts, whose decorator sets these."""
    flags = ("has_gate", "has_bias", "is_transposed")
    return is_llama4_experts(module) or all(hasattr(module, flag) for flag in flags)


def is_llama4_experts(module: torch.nn.Module) -> bool:
    """These have an interface of their own: every expert gets every token, already weighted."""
    return type(module).__name__ == "Llama4TextExperts"


def is_gpt_oss_experts(module: torch.nn.Module) -> bool:
    return type(module).__name__ == "GptOssExperts"


def is_transposed(module: torch.nn.Module) -> bool:
    """Whether its 16-bit weights are `(E, K, N)`."""
    return is_llama4_experts(module) or bool(getattr(module, "is_transposed", False))


def has_gate(experts: torch.nn.Module) -> bool:
    return bool(getattr(experts, "has_gate", True))


def projections(module: torch.nn.Module) -> tuple[str, ...]:
    """The names of a linear or expert layer's weights."""
    if not is_experts(module):
        return ("weight",)
    return "gate_up_proj" if has_gate(module) else "up_proj", "down_proj"


def is_unstacked(experts: torch.nn.Module) -> bool:
    return hasattr(experts, "0")


def unstack(experts: Any) -> None:
    """Give each expert empty linear layers, in place of the stacked weights."""
    down = experts.down_proj.mT if is_transposed(experts) else experts.down_proj
    count, hidden, inner = down.shape
    sizes = {"gate_proj": (hidden, inner)} if has_gate(experts) else {}
    sizes.update(up_proj=(hidden, inner), down_proj=(inner, hidden))
    for projection in projections(experts):
        delattr(experts, projection)
    for expert in range(count):
        layers = {
            name: torch.nn.Linear(*size, False, "meta", down.dtype) for name, size in sizes.items()
        }
        experts.add_module(str(expert), torch.nn.ModuleDict(layers))


def is_read_directly(model: torch.nn.Module, name: str) -> bool:
    """Whether the owner of a linear layer uses its weight, or casts to its dtype, itself."""
    path, _, leaf = name.rpartition(".")
    owner = model.get_submodule(path)
    if leaf in ("x_proj", "out_proj") and hasattr(owner, "conv1d"):  # Mamba does, only to train.
        return False
    cls: type = type(owner)
    return leaf in _weights_read_by(cls)


@cache
def _weights_read_by(cls: type) -> set[str]:
    """Each `x` of an `x.weight` in `forward`, or in a method that it calls."""
    found: set[str] = set()
    methods = ["forward"]
    for method in methods:
        code = getattr(inspect.unwrap(getattr(cls, method)), "__code__", None)
        names = [step.argval for step in dis.get_instructions(code)] if code else []
        for layer, attribute, after in zip(names, names[1:], names[2:], strict=False):
            if attribute == "weight" and after not in ("device", "shape"):
                found.add(layer)
        for name in code.co_names if code else ():
            if name not in methods and inspect.isfunction(vars(cls).get(name)):
                methods.append(name)
    return found
