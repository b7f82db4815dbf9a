"""Which models can be fused, and why another cannot."""

from typing import Any

import torch

from warpkiln.integrations.transformers import _layers, _routers
from warpkiln.integrations.transformers._forward import has_own_forward, is_patched
from warpkiln.integrations.transformers._fused import parts
from warpkiln.integrations.transformers._fused.products import can_join, is_linear
from warpkiln.integrations.transformers._modules import GATED, activation_name, is_experts

FAMILIES = (
    "Llama",
    "Qwen2",
    "Qwen3",
    "Qwen3Moe",
    "Mistral",
    "GptOss",
    "Mamba",
    "Mamba2",
    "NemotronH",
)
_TORCH_MODULES = (torch.nn.ModuleList, torch.nn.Embedding, torch.nn.Conv1d)
# Other kinds change their frequencies as a sequence grows.
_FIXED_ROPE = ("default", "linear", "llama3", "yarn")
_MAX_HEAD_DIM = 256


def why_not(model: Any) -> str | None:
    """The fused step calls no module, so it must know all that each one does."""
    cls, classes = type(model), [f"{family}ForCausalLM" for family in FAMILIES]
    if cls.__name__ not in classes or not cls.__module__.startswith("transformers.models."):
        return f"it is a {cls.__name__}, and we fuse only transformers' {', '.join(classes)}"
    devices: set[torch.device] = set()
    for name, module in model.named_modules():
        if reason := _why_not_module(name, module, cls.__module__):
            return f"{name or 'the model'} {reason}"
        devices.update(each.device for each in module._parameters.values() if each is not None)
    if len(devices) > 1:
        return "its weights are on several devices"
    if (dtype := model.get_input_embeddings().weight.dtype) not in (torch.bfloat16, torch.float16):
        return f"it is in {dtype}, and not in bfloat16 or float16"
    if (rotary := parts.rotary_of(model)) and rotary.rope_type not in _FIXED_ROPE:
        return f"its rope_type is {rotary.rope_type!r}"
    if not getattr(model.config, "is_causal", True):
        return "its attention is not causal"
    return next(filter(None, map(_why_not_part, parts.parts_of(model))), None)


def _why_not_module(name: str, module: Any, family: str) -> str | None:
    cls = type(module)
    known = (
        cls.__module__ == family
        or cls in _TORCH_MODULES
        or cls.__name__ == "Zamba2RMSNormGated"  # Nemotron-H borrows it in some releases.
        or (cls is torch.nn.Identity and name.endswith("_latent_proj"))
    )
    if not (known or is_linear(module) or is_experts(module) or activation_name(module)):
        return f"is a {cls.__name__}"
    if "_hf_hook" in vars(module):
        return "is moved between devices by accelerate"
    if not (is_patched(module) or has_own_forward(module)):
        return "has a forward from another library"
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    # transformers leaves idle hooks behind once it has been asked for hidden states.
    if any(getattr(hook, "__name__", "") != "output_capturing_hook" for hook in hooks):
        return "has a hook"
    return None


def _why_not_part(part: parts.Part) -> str | None:
    module = part.module
    if part.kind == "experts":
        return _why_not_experts(module)
    if not can_join(part.projections):
        return f"the projections of {part.name} are in different formats"
    if part.is_recurrent:
        return None if module.activation in ("silu", "swish") else "its convolution has no SiLU"
    if part.kind == "mlp":
        return _why_not_mlp(module)
    if module.head_dim > _MAX_HEAD_DIM:
        return f"its heads are wider than {_MAX_HEAD_DIM}"
    return "it is training with dropout" if module.training and module.attention_dropout else None


def _why_not_mlp(mlp: Any) -> str | None:
    name = activation_name(mlp.act_fn)
    known = name and (name in GATED) == hasattr(mlp, "gate_proj")
    return None if known else f"its activation is {type(mlp.act_fn).__name__}"


def _why_not_experts(mlp: Any) -> str | None:
    if _routers.switch_for(parts.router_of(mlp)) is None:
        return "it has too many experts"
    if getattr(getattr(mlp, "config", None), "moe_latent_size", None):
        return "its experts work in a latent space"
    switch = _layers.switch_for("experts", mlp.experts)
    if switch is None:
        return "its experts are not quantised"
    if switch.ops != "moe":
        return "its experts do not run on moe"
    return _why_not_mlp(mlp.shared_experts) if hasattr(mlp, "shared_experts") else None
