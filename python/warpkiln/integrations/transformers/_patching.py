"""`patch` and `from_pretrained`. The modules that import transformers are imported on first use."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from warpkiln.integrations.transformers import _layers, _mamba, _routers
from warpkiln.integrations.transformers._choosing import USUAL, Choice, check_arguments
from warpkiln.integrations.transformers._forward import (
    Switch,
    apply_switch,
    has_own_forward,
    is_patched,
    require_patchable,
)
from warpkiln.integrations.transformers._fused import families
from warpkiln.integrations.transformers._modules import is_experts, is_gpt_oss_experts
from warpkiln.integrations.transformers._stored import holds_codes, is_quantized

# A weight is reported if it has this many values, or this share of the model's.
_LARGE_VALUES, _LARGE_SHARE = 2**20, 1 / 1000


class Report(dict[str, str]):
    """Each module that changed, with its ops. `left` says why each large weight is unquantised."""

    left: dict[str, str]


def patch(
    model: torch.nn.Module,
    quantize: str | None = None,
    exclude: Iterable[str] = (),
    fuse: bool = False,
) -> Report:
    """Switch a transformers model to our kernels, in place. Other models are not affected.

    It switches linear and expert layers with FP8, MX or NVFP4 weights, and Mamba layers. Their
    weights and their keys stay as they are. A quantised layer that we cannot run raises before
    anything is changed.

    Args:
        model: From `from_pretrained`, ours or transformers'.
        quantize: `"fp8"` (in blocks of 128 x 128), `"mxfp4"` or `"nvfp4"` also quantises 16-bit
            and 32-bit layers. `save_pretrained` then writes a checkpoint like Qwen's,
            compressed-tensors' or ModelOpt's.
        exclude: Modules to leave as they are, with all that they contain. Each is a run of whole
            components of a name, such as `"layers.0"` or `"down_proj"`, and may have `*`.
        fuse: Run whole decoder layers on our ops, and make `model.generate` replay its decode step
            as a CUDA graph. A model or a call that cannot be fused runs as before, with a warning.

    Returns:
        A dict of the modules that it changed, with the ops that each now runs. An entry for experts
        stands for their router too. The dict's attribute `left` is a dict of the large weights that
        are not quantised, with the reason for each.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    choice = Choice(model, quantize, check_arguments(quantize, exclude, fuse))
    return _patch(model, choice, bool(quantize), fuse)


def from_pretrained(
    name: Any,
    quantize: str | None = None,
    exclude: Iterable[str] = (),
    fuse: bool = False,
    *,
    model_class: Any = None,
    **options: Any,
) -> Any:
    """Load a checkpoint with its quantised weights exactly as they are stored, and `patch` it.

    The tensors decide what each layer is. One that is missing, left over or of the wrong shape
    raises an error that names it.

    Args:
        name: A folder, or a name on the Hugging Face hub.
        quantize: As for `patch`. Each weight is quantised as it is read, so the 16-bit model is
            never in memory.
        exclude: As for `patch`. Such a layer gets 16-bit weights even from quantised ones.
        fuse: As for `patch`.
        model_class: The default is `transformers.AutoModelForCausalLM`.
        **options: Those of `model_class.from_pretrained`, such as `device_map`.
    """
    from warpkiln.integrations.transformers._loading import load

    exclude = check_arguments(quantize, exclude, fuse)
    model, expanded = load(name, model_class, quantize, exclude, **options)
    choice = Choice(model, quantize, exclude)
    unasked = {k: v for k, v in expanded.items() if not choice.excludes(k.rpartition(".")[0])}
    _warn("expanded quantised weights to 16 bits", unasked, stacklevel=3)
    _patch(model, choice, bool(quantize) and not is_quantized(model), fuse)
    return model


def _patch(model: Any, choice: Choice, quantizing: bool, fuse: bool) -> Report:
    _plan(model, choice)  # Whatever is refused, is refused before the weights change.
    report = Report(_quantize(model, choice) if quantizing else {})
    if not quantizing:
        _restore_gpt_oss(model, choice)
    for name, switch in _plan(model, choice).items():
        apply_switch(model.get_submodule(name), switch)
        report[name] = switch.ops
        if name and is_experts(model.get_submodule(name)):
            _switch_router(model, name.rpartition(".")[0], choice)
    if fuse:
        report.update(_fuse(model, choice))
    if hasattr(model, "save_pretrained") and any(map(_has_narrow_experts, model.modules())):
        from warpkiln.integrations.transformers import _saving

        if not _saving.has_layout(model):
            _saving.keep_expert_shapes(model)

    report.left = _left(model, choice)
    if choice.scheme:
        unusual = {name: reason for name, reason in report.left.items() if reason not in USUAL}
        _warn("left weights in 16 bits", unusual, stacklevel=4)
    modules = {name: each for name, each in model.named_modules() if not choice.excludes(name)}
    missed = {name: _mamba.MISSED for name, each in modules.items() if _mamba.is_missed(each)}
    _warn("left Mamba layers to transformers", missed, stacklevel=4)
    if not (fuse or missed or choice.scheme or any(map(is_patched, model.modules()))):
        warnings.warn(
            "warpkiln.patch found no FP8, MX or Mamba layer. If transformers dequantised the"
            " checkpoint, load it with warpkiln.from_pretrained; to quantise this model, pass"
            " quantize='fp8'.",
            stacklevel=3,
        )
    return report


def _switch_router(model: torch.nn.Module, owner: str, choice: Choice) -> None:
    """Only our experts take its int32 ids."""
    for leaf, module in model.get_submodule(owner).named_children():
        switch = _routers.switch_for(module)
        if switch and has_own_forward(module) and not choice.excludes(f"{owner}.{leaf}"):
            apply_switch(module, switch)


def _fuse(model: Any, choice: Choice) -> dict[str, str]:
    if reason := families.why_not(model):
        warnings.warn(f"warpkiln left the model unfused, because {reason}", stacklevel=4)
        return {}
    from warpkiln.integrations.transformers._fused.switching import fuse

    return fuse(model, choice.excludes)


def _quantize(model: Any, choice: Choice) -> dict[str, str]:
    if not hasattr(model, "save_pretrained"):
        raise TypeError(f"model is a {type(model).__name__}, expected a transformers model")
    from warpkiln.integrations.transformers._quantizing import quantize_layers

    for name, module in model.named_modules():
        if is_experts(module) and not (choice.excludes(name) or is_patched(module)):
            require_patchable(model, name)
    return quantize_layers(model, choice)


def _restore_gpt_oss(model: Any, choice: Choice) -> None:
    found = {name: each for name, each in model.named_modules() if is_gpt_oss_experts(each)}
    experts = {name: each for name, each in found.items() if not choice.excludes(name)}
    if experts and not is_quantized(model):  # A config describes one format.
        from warpkiln.integrations.transformers._quantizing import restore_gpt_oss

        for name in experts:
            require_patchable(model, name)
        restore_gpt_oss(model, experts, [name for name in found if name not in experts])


def _plan(model: torch.nn.Module, choice: Choice) -> dict[str, Switch]:
    plan = {}
    for name, module in model.named_modules():
        # Experts that are held one by one have no other forward.
        if is_patched(module) or (choice.excludes(name) and not _layers.needs_switch(module)):
            continue
        if switch := _layers.switch_for(name, module) or _mamba.switch_for(name, module):
            require_patchable(model, name)
            plan[name] = switch
    return plan


def _has_narrow_experts(module: torch.nn.Module) -> bool:
    narrow = any(1 in tensor.shape[1:] for tensor in module.parameters(recurse=False))
    return narrow and is_experts(module) and holds_codes(module)


def _left(model: torch.nn.Module, choice: Choice) -> dict[str, str]:
    parameters = dict(model.named_parameters())
    total = sum(parameter.numel() for parameter in parameters.values())
    # The plan skips one more kind of weight than the choice does.
    otherwise = "transformers rearranges it on loading" if choice.scheme else "it came unquantised"
    return {
        name: choice.why_not(name) or otherwise
        for name, parameter in parameters.items()
        if parameter.dim() > 1
        and parameter.numel() >= min(_LARGE_VALUES, total * _LARGE_SHARE)
        and not name.endswith(("bias", "A_log"))
        and not holds_codes(model.get_submodule(name.rpartition(".")[0]))
    }


def _warn(what: str, reasons: dict[str, str], stacklevel: int) -> None:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    for reason, (first, *others) in names.items():
        more = f" and {len(others)} more" if others else ""
        warnings.warn(f"warpkiln {what}: {first}{more}, because {reason}", stacklevel=stacklevel)
