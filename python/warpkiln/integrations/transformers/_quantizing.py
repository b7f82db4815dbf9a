"""Gives quantised weights to a model that was loaded with 16-bit or 32-bit ones."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers._layers import is_plain_experts, projections
from warpkiln.integrations.transformers._stored import DEEPSEEK, GPT_OSS, store
from warpkiln.nn import FP8Linear
from warpkiln.ops._quantize_fp8 import BLOCK, quantize_fp8
from warpkiln.ops._quantize_mx import dequantize_mx, quantize_mx
from warpkiln.reference._mx import BLOCK as MX_BLOCK

# Routers stay in 16 bits in FP8 checkpoints, and Mamba multiplies by dt_proj's weight itself.
_KEPT = {"gate", "router", "shared_expert_gate", "dt_proj"}


def quantizable(model: Any) -> list[str]:
    """The linear and expert layers that an FP8 checkpoint would quantise."""
    head = model.get_output_embeddings()
    kept = _KEPT.union(model._keep_in_fp32_modules or ())
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))

    def suits(module: Any) -> bool:
        if type(module) is torch.nn.Linear:
            return module is not head and uses[id(module.weight)] == 1
        return is_plain_experts(module) and module.down_proj.shape[-1] % BLOCK == 0

    return [
        name
        for name, module in model.named_modules()
        if kept.isdisjoint(name.split(".")) and suits(module)
    ]


def quantize_fp8_layers(model: Any) -> dict[str, str]:
    """Returns the linear layers, which it replaces. Experts only get new weights."""
    if not hasattr(model, "save_pretrained"):
        raise TypeError(f"model is a {type(model).__name__}, expected a transformers model")
    if _is_quantized(model):
        raise ValueError("model is already quantised, expected quantize=None")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise ValueError("model has offloaded or missing weights, expected them all in memory")
    names = quantizable(model)
    kept = [
        name
        for name, module in model.named_modules()
        if name not in names and (isinstance(module, torch.nn.Linear) or name.endswith(".experts"))
    ]
    replaced = {}
    for name in names:
        module = model.get_submodule(name)
        if isinstance(module, torch.nn.Linear):
            model.set_submodule(name, FP8Linear.from_linear(module))
            replaced[name] = "fp8_gemm"
        else:
            for projection in projections(module):
                weight = getattr(module, projection).detach()
                store(module, projection, DEEPSEEK, *quantize_fp8(weight, (BLOCK, BLOCK)))
    if names:
        model.config.quantization_config = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [BLOCK, BLOCK],
            "modules_to_not_convert": kept,
        }
    return replaced


def restore_gpt_oss(model: Any) -> None:
    """Pack again the MXFP4 experts that transformers expanded, if that changes no value."""
    if _is_quantized(model):  # A checkpoint has one format.
        return
    packed = []
    for module in model.modules():
        if type(module).__name__ == "GptOssExperts" and hasattr(module, "down_proj"):
            for projection in projections(module):
                tensors = _exact_mxfp4(getattr(module, projection).detach().mT)
                if tensors is None:
                    return
                packed.append((module, projection, tensors))
    for module, projection, tensors in packed:
        store(module, projection, GPT_OSS, *tensors)
    if packed and hasattr(model, "config"):
        model.config.quantization_config = {"quant_method": "mxfp4"}


def _is_quantized(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "quantization_config", None))


def _exact_mxfp4(weights: Tensor) -> tuple[Tensor, Tensor] | None:
    if weights.is_meta or weights.shape[-1] % MX_BLOCK:
        return None
    experts = []
    for weight in weights:
        experts.append(quantize_mx(weight, "e2m1"))
        if not torch.equal(dequantize_mx(*experts[-1], "e2m1", dtype=weight.dtype), weight):
            return None
    codes, scales = map(torch.stack, zip(*experts, strict=True))
    return codes.unflatten(-1, (-1, MX_BLOCK // 2)), scales
