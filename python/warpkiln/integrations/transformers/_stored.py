"""Finds a module's quantised weights, under the names that checkpoints give them."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import Format, as_grid, identify
from warpkiln.integrations.transformers._forward import USE_OUR_LOADER
from warpkiln.integrations.transformers._modules import is_transposed
from warpkiln.nn._stored import Stored
from warpkiln.ops._mx_gemm import as_rows
from warpkiln.ops._quantize_fp8 import BLOCK

# What follows a projection's name, for its codes, its scales and any global scale.
DEEPSEEK = ("", "_scale_inv")
COMPRESSED_MXFP4 = ("_packed", "_scale")
MODELOPT_NVFP4 = ("", "_scale", "_scale_2")
GPT_OSS = ("_blocks", "_scales")
# The blocks that a config may declare. Scales for others can have the same shape as ours.
BLOCKS = ((BLOCK, BLOCK), (1, BLOCK), (1, 32))
EXPECTED_FORMATS = "FP8 in blocks of 128 x 128, by row or by tensor, an MX format or NVFP4"


def holds_codes(module: torch.nn.Module) -> bool:
    return any(tensor.element_size() == 1 for tensor in module.parameters(recurse=False))


def is_quantized(model: torch.nn.Module) -> bool:
    declared = getattr(getattr(model, "config", None), "quantization_config", None)
    return bool(declared) or any(map(holds_codes, model.modules()))


def find(name: str, module: Any, projection: str) -> Stored | None:
    """None for weights that are not FP8 or FP4."""
    for suffixes in product(("", "_packed", "_blocks"), ("_scale_inv", "_scale", "_scales")):
        names = [projection + suffix for suffix in suffixes]
        codes, scales = (getattr(module, attribute, None) for attribute in names)
        if isinstance(codes, Tensor) and isinstance(scales, Tensor) and codes.element_size() == 1:
            transposed = is_transposed(module) and not suffixes[0]  # Packed codes are (N, K).
            tensors = (codes.mT, scales.mT) if transposed else (as_rows(codes), scales)
            format = _format(module, *tensors)
            if format is None:
                raise NotImplementedError(
                    f"{name}.{names[0]} is {codes.dtype} {tuple(codes.shape)} with {scales.dtype}"
                    f" scales {tuple(scales.shape)}, expected {EXPECTED_FORMATS}"
                )
            stored = Stored(format, names[0], names[1], transposed)
            if not hasattr(module, stored.names[-1]):
                raise NotImplementedError(
                    f"{name} is NVFP4 with no {stored.names[-1]}, expected one: {USE_OUR_LOADER}"
                )
            return stored
    return None


def store(
    module: torch.nn.Module, projection: str, suffixes: tuple[str, ...], *tensors: Tensor
) -> None:
    """Put codes and scales in the place of a projection's weights."""
    delattr(module, projection)
    for suffix, tensor in zip(suffixes, tensors, strict=True):
        module.register_parameter(projection + suffix, torch.nn.Parameter(tensor, False))


def _format(module: Any, codes: Tensor, scales: Tensor) -> Format | None:
    block = tuple(getattr(module, "block_size", None) or BLOCKS[0])
    if codes.dim() < 2 or block not in BLOCKS or scales.dtype == torch.float16:
        return None
    return identify(codes, scales.dtype, as_grid(scales.shape[codes.dim() - 2 :]))
