"""Gives quantised weights to a model that was loaded with 16-bit or 32-bit ones."""

from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from warpkiln._weight import FP8, MXFP4
from warpkiln.integrations.transformers import _config, _saving
from warpkiln.integrations.transformers._checkpoint import Checkpoint
from warpkiln.integrations.transformers._choosing import Choice
from warpkiln.integrations.transformers._layout import Layout, Placement
from warpkiln.integrations.transformers._modules import is_transposed, projections
from warpkiln.integrations.transformers._planning import make_plan
from warpkiln.integrations.transformers._stored import GPT_OSS, is_quantized, store
from warpkiln.nn import FP8Linear, MXLinear


def quantize_layers(model: Any, choice: Choice) -> dict[str, str]:
    """Returns the linear layers, which it replaces. Experts only get new weights."""
    assert choice.scheme is not None
    if is_quantized(model):
        raise ValueError("model is already quantised, expected quantize=None")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise ValueError("model has offloaded or missing weights, expected them all in memory")
    # The plan is that for loading the checkpoint that the model would save now.
    conversions = model._weight_conversions = _saving.conversions_of(model)
    state = {key: tensor.to("meta") for key, tensor in model.state_dict().items()}
    checkpoint = Checkpoint("model", revert_weight_conversion(model, state))
    plan = make_plan(model, checkpoint, conversions, choice)
    layout, replaced = Layout(keys=dict(plan.copied)), {}
    for placement, _ in plan.converted:
        name, _, projection = placement.target.rpartition(".")
        module = model.get_submodule(name)
        if isinstance(module, torch.nn.Linear):
            layer = FP8Linear if placement.format == FP8 else MXLinear
            model.set_submodule(name, layer.from_linear(module))
            replaced[name] = placement.format.dense_op
        else:
            store(
                module, projection, placement.suffixes, *_quantized(module, projection, placement)
            )
        layout.placements.update(dict.fromkeys(placement.names, placement))
    if plan.converted:
        _saving.save_in(model, layout, conversions)
        model.config.quantization_config = _config.describe(model, choice.scheme, plan.plain)
    return replaced


def _quantized(experts: Any, projection: str, placement: Placement) -> tuple[Tensor, Tensor]:
    values = getattr(experts, projection).detach()
    values = values.mT if is_transposed(experts) else values
    weight = placement.empty(values.device)
    for part in placement.parts:
        matrices = values if part.expert is None else values[part.expert]
        rows = matrices.narrow(-2, part.first_row, placement.rows)
        placement.quantize(weight, part, rows, values.dtype)
    return placement.parameters(weight)


def restore_gpt_oss(model: Any, experts: dict[str, Any], excluded: list[str]) -> None:
    """Pack again the MXFP4 experts that transformers expanded, if that changes no value."""
    packed = []
    for module in experts.values():
        for projection in projections(module):
            tensors = _exact_mxfp4(getattr(module, projection).detach().mT)
            if tensors is None:
                return
            packed.append((module, projection, tensors))
    for module, projection, tensors in packed:
        store(module, projection, GPT_OSS, *tensors)
    if hasattr(model, "config"):
        kept = {"modules_to_not_convert": excluded} if excluded else {}
        model.config.quantization_config = {"quant_method": "mxfp4", **kept}


def _exact_mxfp4(weights: Tensor) -> tuple[Tensor, Tensor] | None:
    if weights.is_meta or weights.shape[-1] % MXFP4.k_multiple:
        return None
    experts = []
    for values in weights:
        weight = MXFP4.quantize(values)
        if not torch.equal(weight.dequantize(values.dtype), values):
            return None
        experts.append((weight.codes, weight.scales))
    codes, scales = map(torch.stack, zip(*experts, strict=True))
    return codes.unflatten(-1, (scales.shape[-1], -1)), scales
