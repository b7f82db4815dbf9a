"""Gives quantised weights to a model that was loaded with 16-bit or 32-bit ones."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from warpkiln._weight import FP8, MXFP4, QuantizedWeight
from warpkiln.integrations.transformers import _config, _saving
from warpkiln.integrations.transformers._checkpoint import Checkpoint
from warpkiln.integrations.transformers._choosing import Choice
from warpkiln.integrations.transformers._converting import Converter
from warpkiln.integrations.transformers._layout import Layout, Part, Placement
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
    placements = [placement for placement, _ in plan.converted]
    converter = Converter(placements, partial(_part_values, model))
    for placement in placements:
        name, _, projection = placement.target.rpartition(".")
        module = model.get_submodule(name)
        like = getattr(module, projection).new_empty(0)
        weight = converter.quantize(placement, like.dtype, like.device)
        if isinstance(module, torch.nn.Linear):
            model.set_submodule(name, _linear_with(weight, module))
            replaced[name] = placement.format.dense_op
        else:
            store(module, projection, placement.suffixes, *placement.parameters(weight))
        layout.placements.update(dict.fromkeys(placement.names, placement))
    if plan.converted:
        _saving.save_in(model, layout, conversions)
        model.config.quantization_config = _config.describe(model, choice.scheme, plan.plain)
    return replaced


def _part_values(model: Any, placement: Placement, part: Part) -> Tensor:
    values: Tensor = model.get_parameter(placement.target).detach()
    if is_transposed(model.get_submodule(placement.target.rpartition(".")[0])):
        values = values.mT
    matrices = values if part.expert is None else values[part.expert]
    return matrices.narrow(-2, part.first_row, placement.rows)


def _linear_with(weight: QuantizedWeight, layer: torch.nn.Linear) -> torch.nn.Module:
    make = FP8Linear if weight.format == FP8 else partial(MXLinear, format=weight.format.name)
    out_features, in_features = layer.weight.shape
    quantized = make(in_features, out_features, device="meta")
    quantized._take_weights(layer, weight)
    return quantized.train(layer.training)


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
