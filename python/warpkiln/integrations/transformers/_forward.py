"""Gives one module another forward, and guards its codes and scales. Its class and hooks stay."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from warpkiln.integrations.transformers._modules import is_experts
from warpkiln.nn._quantized import QuantizedLinear
from warpkiln.nn._stored import Stored, apply_without_casts

USE_OUR_LOADER = "load the model with warpkiln.from_pretrained"


class Switch(NamedTuple):
    forward: Callable[..., Any]  # It takes the module first.
    ops: str
    weights: tuple[Stored, ...] = ()


def is_patched(module: torch.nn.Module) -> bool:
    return isinstance(module, QuantizedLinear) or "_warpkiln_patched" in vars(module)


def has_own_forward(module: torch.nn.Module) -> bool:
    forward = vars(module).get(_slot(module))
    return forward is None or getattr(forward, "__func__", None) is type(module).forward


def require_patchable(model: torch.nn.Module, name: str) -> None:
    """Another library's wrapper may hold a step, such as an all-reduce, that we would drop.

    A kernel from the hub, in place of the owner of some experts, would never call them.
    """
    owner = name.rpartition(".")[0]
    from_hub = hasattr(model.get_submodule(owner), "kernel_layer_name")
    for each in (name, owner) if from_hub and is_experts(model.get_submodule(name)) else (name,):
        if not has_own_forward(model.get_submodule(each)):
            raise NotImplementedError(
                f"{each} has a forward from another library, expected its class's own:"
                f" {USE_OUR_LOADER}, without tensor parallelism"
            )


def apply_switch(module: torch.nn.Module, switch: Switch) -> None:
    # Unlike a closure, a partial follows the module through deepcopy and pickle.
    vars(module).update({_slot(module): partial(switch.forward, module), "_warpkiln_patched": True})
    if switch.weights:
        vars(module)["_apply"] = partial(apply_without_casts, module, switch.weights)
        vars(module)["_load_from_state_dict"] = partial(_load_state, module, switch.weights)


def _load_state(
    module: Any, weights: tuple[Stored, ...], state: dict[str, Any], prefix: str, *args: Any
) -> None:
    for stored in weights:
        stored.prepare_state(module, state, prefix)
    type(module)._load_from_state_dict(module, state, prefix, *args)


def _slot(module: torch.nn.Module) -> str:
    """accelerate moves tensors between devices in `forward`, and keeps the real one aside."""
    return "_old_forward" if "_old_forward" in vars(module) else "forward"
