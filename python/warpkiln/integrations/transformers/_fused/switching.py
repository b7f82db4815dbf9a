"""Fuses a model. Its modules keep their own forwards' meaning, and serve prompts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers._forward import Switch, apply_switch, is_patched
from warpkiln.integrations.transformers._fused import decoding, generating, parts, products
from warpkiln.integrations.transformers._modules import activation_name
from warpkiln.ops._rms_norm import rms_norm


def fuse(model: Any, excludes: Callable[[str], bool]) -> dict[str, str]:
    """Returns the modules that it changed. `families.why_not` must have accepted the model."""
    changed = {}
    for name, module in model.named_modules():
        if not (is_patched(module) or excludes(name)) and (switch := _switch_for(module)):
            apply_switch(module, switch)
            changed[name] = switch.ops
    if "_apply" not in vars(model):
        changed[""] = "generate"
    vars(model).update(
        generate=partial(generating.generate, model),
        _extract_generation_mode_kwargs=partial(generating.mode_keywords, model),
        _apply=partial(_apply, model),
    )
    _join(model)
    return changed


def _switch_for(module: Any) -> Switch | None:
    if type(module) is torch.nn.Linear:
        return Switch(_linear, "gemm")
    if type(module).__name__.endswith(("RMSNorm", "RMSNormGated")):
        return Switch(_norm, "rms_norm")
    if hasattr(module, "gate_proj"):
        return Switch(_mlp, "gate and up as one product")
    return None


def _join(model: Any) -> None:
    for part in parts.joinable(model):
        if products.can_join(part.projections):
            products.join(part.projections)


def _apply(model: Any, *args: Any, **keywords: Any) -> Any:
    """`to` and its like move each parameter apart, and a decoder would keep the old ones."""
    decoding.IDLE.pop(model, None)
    type(model)._apply(model, *args, **keywords)
    _join(model)
    return model


def _is_narrow(x: Tensor, layer: Any) -> bool:
    """A model may be cast to float32 after it is fused, and `generate` then says so."""
    weight = getattr(layer, "weight", x)
    return x.element_size() == 2 and (weight.dtype == x.dtype or weight.element_size() == 1)


def _linear(self: Any, input: Tensor) -> Any:
    if not _is_narrow(input, self):
        return type(self).forward(self, input)
    return products.Product(self.weight, self.bias)(input)


def _norm(self: Any, hidden_states: Tensor, gate: Tensor | None = None) -> Tensor:
    size = products.group_size(self)
    return rms_norm(hidden_states, self.weight, self.variance_epsilon, gate=gate, group_size=size)


def _mlp(self: Any, x: Tensor) -> Any:
    layers = [self.gate_proj, self.up_proj]
    # A compiler cannot see where tensors lie, and a hook needs its layer to be called.
    watched = torch.compiler.is_compiling() or any(
        layer._forward_hooks or layer._forward_pre_hooks for layer in layers
    )
    if watched or not (
        _is_narrow(x, layers[0]) and products.are_joined(layers) and products.shares_scales(layers)
    ):
        return type(self).forward(self, x)
    return self.down_proj(products.product_of(*layers)(x, activation=activation_name(self.act_fn)))
