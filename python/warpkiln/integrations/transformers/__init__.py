"""transformers' models on our kernels."""

import warnings
from typing import Any

import torch

from warpkiln.integrations.transformers import _layers, _mamba, _quantizing
from warpkiln.integrations.transformers._forward import (
    Switch,
    apply_switch,
    is_patched,
    require_patchable,
)

__all__ = ["from_pretrained", "patch"]


def patch(model: torch.nn.Module, *, quantize: str | None = None) -> dict[str, str]:
    """Switch a transformers model to our kernels, in place. Other models are not affected.

    It switches linear and expert layers with FP8 or MX weights, and the decode step of Mamba
    layers. Their weights and their keys stay as they are. A quantised layer that we cannot run
    raises before anything is changed.

    Args:
        model: From `from_pretrained`, ours or transformers'.
        quantize: `"fp8"` also quantises 16-bit and 32-bit layers, in blocks of 128 x 128.
            `save_pretrained` then writes an FP8 checkpoint like Qwen's.

    Returns:
        The name of each module that it changed, with the ops that it now runs.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    if quantize not in (None, "fp8"):
        raise ValueError(f"quantize is {quantize!r}, expected None or 'fp8'")
    _plan(model)  # Whatever is refused, is refused before the weights change.
    if quantize:
        changed = _quantizing.quantize_fp8_layers(model)
    else:
        changed = {}
        _quantizing.restore_gpt_oss(model)
    for name, switch in _plan(model).items():
        apply_switch(model.get_submodule(name), switch)
        changed[name] = switch.ops
    if hasattr(model, "save_pretrained") and any(map(_has_narrow_experts, model.modules())):
        from warpkiln.integrations.transformers._saving import keep_expert_shapes

        keep_expert_shapes(model)
    if not any(map(is_patched, model.modules())):
        warnings.warn(
            "warpkiln.patch found no FP8, MX or Mamba layer. If transformers dequantised the"
            " checkpoint, load it with warpkiln.integrations.transformers.from_pretrained; to"
            " quantise this model, pass quantize='fp8'.",
            stacklevel=2,
        )
    return changed


def from_pretrained(name: Any, model_class: Any = None, **options: Any) -> Any:
    """Load a checkpoint with its FP8 or MXFP4 weights as they are stored, and `patch` the model.

    transformers itself expands such weights to 16 bits, unless it finds its own kernels.

    Args:
        name: A folder, or a name on the Hugging Face hub.
        model_class: The default is `transformers.AutoModelForCausalLM`.
        **options: Those of `model_class.from_pretrained`, such as `device_map`.
    """
    from warpkiln.integrations.transformers._loading import load  # It imports transformers.

    model = load(name, model_class, options)
    patch(model)
    return model


def _has_narrow_experts(module: torch.nn.Module) -> bool:
    tensors = module.parameters(recurse=False)
    return _layers.is_experts(module) and any(1 in tensor.shape[1:] for tensor in tensors)


def _plan(model: torch.nn.Module) -> dict[str, Switch]:
    plan = {}
    for name, module in model.named_modules():
        if not is_patched(module) and (
            switch := _layers.switch_for(name, module) or _mamba.switch_for(name, module)
        ):
            require_patchable(name, module)
            plan[name] = switch
    return plan
