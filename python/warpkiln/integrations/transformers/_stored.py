"""Finds a module's quantised weights, under the names that checkpoints give them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpkiln.nn._fp8_linear import SCALE_DTYPES
from warpkiln.ops._mx_gemm import as_rows
from warpkiln.ops._quantize_fp8 import BLOCK
from warpkiln.reference._mx import BLOCK as MX_BLOCK

# What follows a projection's name, for its codes and for its scales.
DEEPSEEK = ("", "_scale_inv")
COMPRESSED_FP8 = ("", "_scale")
COMPRESSED_MXFP4 = ("_packed", "_scale")
GPT_OSS = ("_blocks", "_scales")


class Stored(NamedTuple):
    """Names and not tensors, since loading, moving and offloading replace those."""

    codes: str
    scales: str
    format: str

    def tensors(self, module: torch.nn.Module) -> tuple[Tensor, Tensor]:
        codes = getattr(module, self.codes)
        if codes.dtype == torch.int8:
            codes = codes.view(torch.uint8)
        return as_rows(codes), getattr(module, self.scales)


def find(name: str, module: Any, projection: str) -> Stored | None:
    """None for weights that are not FP8 or FP4."""
    for suffixes in (DEEPSEEK, COMPRESSED_FP8, COMPRESSED_MXFP4, GPT_OSS):
        names = [projection + suffix for suffix in suffixes]
        codes, scales = (getattr(module, attribute, None) for attribute in names)
        if isinstance(codes, Tensor) and isinstance(scales, Tensor) and codes.element_size() == 1:
            format = _format(module, as_rows(codes), scales)
            if format is None:
                raise NotImplementedError(
                    f"{name}.{names[0]} is {codes.dtype} {tuple(codes.shape)} with {scales.dtype}"
                    f" scales {tuple(scales.shape)}, expected FP8 in blocks of 128 x 128 or an MX"
                    " format, with dynamic activation scales"
                )
            return Stored(names[0], names[1], format)
    return None


def store(
    module: torch.nn.Module, projection: str, suffixes: tuple[str, str], *tensors: Tensor
) -> None:
    """Put codes and scales in the place of a projection's weights."""
    delattr(module, projection)
    for suffix, tensor in zip(suffixes, tensors, strict=True):
        module.register_parameter(projection + suffix, torch.nn.Parameter(tensor, False))


def _format(module: Any, codes: Tensor, scales: Tensor) -> str | None:
    block = tuple(getattr(module, "block_size", None) or (BLOCK, BLOCK))
    if getattr(module, "activation_scheme", None) == "static" or codes.dim() < 2:
        return None
    n, k = codes.shape[-2:]
    grid = tuple(scales.shape[-2:])
    exponents = scales.dtype in (torch.uint8, torch.float8_e8m0fnu)
    if codes.dtype in (torch.uint8, torch.int8):
        return "e2m1" if exponents and grid == (n, 2 * k / MX_BLOCK) else None
    if codes.dtype != torch.float8_e4m3fn:
        return None
    if exponents and grid == (n, k / MX_BLOCK):
        return "e4m3"
    blocks = (-(-n // block[0]), -(-k // BLOCK))
    usable = block in ((BLOCK, BLOCK), (1, BLOCK)) and scales.dtype in SCALE_DTYPES
    return "fp8" if usable and grid == blocks else None
