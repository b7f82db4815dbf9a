"""Which models can be fused, and why another cannot."""

from collections.abc import Iterator
from typing import Any

import torch

from warpkiln.integrations.transformers import _layers, _routers
from warpkiln.integrations.transformers._forward import has_own_forward, is_patched
from warpkiln.integrations.transformers._fused.products import can_join, is_linear
from warpkiln.integrations.transformers._modules import activation_name, is_experts

FAMILIES = ("Llama", "Qwen2", "Qwen3", "Qwen3Moe", "Mistral", "GptOss")
# Other kinds change their frequencies as a sequence grows.
_FIXED_ROPE = ("default", "linear", "llama3", "yarn")
_MAX_HEAD_DIM = 256


def projections(attention: Any) -> list[Any]:
    return [attention.q_proj, attention.k_proj, attention.v_proj]


def gate_and_up(mlp: Any) -> list[Any]:
    return [mlp.gate_proj, mlp.up_proj]


def router_of(mlp: Any) -> Any:
    """None for a dense MLP."""
    return getattr(mlp, "router", None) or getattr(mlp, "gate", None)


def window_of(attention: Any) -> int | None:
    owner = attention.config if type(attention).__name__ == "MistralAttention" else attention
    return getattr(owner, "sliding_window", None)


def joinable(model: Any) -> Iterator[tuple[str, list[Any]]]:
    for i, layer in enumerate(model.model.layers):
        yield f"model.layers.{i}.self_attn", projections(layer.self_attn)
        if router_of(layer.mlp) is None:
            yield f"model.layers.{i}.mlp", gate_and_up(layer.mlp)


def why_not(model: Any) -> str | None:
    """The fused step calls no module, so it must know all that each one does."""
    cls, classes = type(model), [f"{family}ForCausalLM" for family in FAMILIES]
    if cls.__name__ not in classes or not cls.__module__.startswith("transformers.models."):
        return f"it is a {cls.__name__}, and we fuse only transformers' {', '.join(classes)}"
    for name, module in model.named_modules():
        if reason := _why_not_module(module, cls.__module__):
            return f"{name or 'the model'} {reason}"
    if len({parameter.device for parameter in model.parameters()}) > 1:
        return "its weights are on several devices"
    if (dtype := model.model.embed_tokens.weight.dtype) not in (torch.bfloat16, torch.float16):
        return f"it is in {dtype}, and not in bfloat16 or float16"
    if (rope := model.model.rotary_emb.rope_type) not in _FIXED_ROPE:
        return f"its rope_type is {rope!r}"
    if not getattr(model.config, "is_causal", True):
        return "its attention is not causal"
    for name, layers in joinable(model):
        if not can_join(layers):
            return f"the projections of {name} are in different formats"
    return next(filter(None, map(_why_not_layer, model.model.layers)), None)


def _why_not_module(module: Any, family: str) -> str | None:
    cls = type(module)
    known = cls.__module__ == family or cls in (torch.nn.ModuleList, torch.nn.Embedding)
    if not (known or is_linear(module) or is_experts(module) or activation_name(module)):
        return f"is a {cls.__name__}"
    if hasattr(module, "_hf_hook"):
        return "is moved between devices by accelerate"
    if not (is_patched(module) or has_own_forward(module)):
        return "has a forward from another library"
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    # transformers leaves idle hooks behind once it has been asked for hidden states.
    if any(getattr(hook, "__name__", "") != "output_capturing_hook" for hook in hooks):
        return "has a hook"
    return None


def _why_not_layer(layer: Any) -> str | None:
    attention, mlp = layer.self_attn, layer.mlp
    if attention.head_dim > _MAX_HEAD_DIM:
        return f"its heads are wider than {_MAX_HEAD_DIM}"
    if attention.training and attention.attention_dropout:
        return "it is training with dropout"
    if (router := router_of(mlp)) is None:
        gated = activation_name(mlp.act_fn) in ("silu", "gelu_tanh")
        return None if gated else f"its activation is {type(mlp.act_fn).__name__}"
    if _routers.switch_for(router) is None:
        return "it has too many experts"
    switch = _layers.switch_for("experts", mlp.experts)
    if switch is None:
        return "its experts are not quantised"
    return None if switch.ops == "moe" else "its experts do not run on moe"
