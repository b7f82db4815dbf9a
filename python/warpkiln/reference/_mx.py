"""The OCP Microscaling formats."""

import torch
from torch import Tensor

from warpkiln.reference._codes import (
    DTYPES,
    LIMITS,
    as_blocks,
    decode,
    encode,
    floor_log2,
    power_of_two,
)
from warpkiln.reference._groups import group_rows, of_expert
from warpkiln.reference._nvfp4 import dequantize_nvfp4
from warpkiln.reference._product import default_dtype, product, result_columns

BLOCK = 32


def format_of(data: Tensor, given: str | None) -> str | None:
    """`given`, or else the format that the dtype implies, if it implies one."""
    return given or next((name for name, dtype in DTYPES.items() if dtype == data.dtype), None)


def quantize_mx(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    _, _, highest, _ = LIMITS[format]
    blocks = as_blocks(x.double(), BLOCK)
    amax = blocks.abs().amax(-1, keepdim=True)
    exponent = (floor_log2(amax) - highest).clamp(-127, 127)
    values = torch.where(amax.isfinite(), blocks / power_of_two(exponent), 0).flatten(-2)
    scale = torch.where(amax.isfinite(), exponent + 127, 255).squeeze(-1).to(torch.uint8)
    return encode(values, format), scale


def dequantize_mx(
    data: Tensor, scale: Tensor | None, format: str, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    values = decode(data, format)
    if scale is not None:
        code = scale.view(torch.uint8).long()
        factor = torch.where(code == 255, torch.nan, power_of_two(code - 127))
        values = (as_blocks(values, BLOCK) * factor[..., None]).flatten(-2)
    return values.to(dtype)


def mx_values(
    data: Tensor, scale: Tensor | None, format: str | None, global_scale: Tensor | None = None
) -> Tensor:
    """An operand of `mx_gemm`, in float64."""
    format = format_of(data, format)
    if format == "nvfp4":
        assert scale is not None
        return dequantize_nvfp4(data, scale, global_scale, dtype=torch.float64)
    return dequantize_mx(data, scale, format, dtype=torch.float64) if format else data.double()


def mx_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    *,
    a_format: str | None = None,
    b_format: str | None = None,
    b_global_scale: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    x = mx_values(a, a_scale, a_format)
    if out is None:
        shape = (*x.shape[:-1], result_columns(b.shape[-2], activation))
        out = x.new_zeros(shape, dtype=out_dtype or default_dtype(a))

    dense = offsets is None and counts is None
    for index, rows in enumerate([()] if dense else group_rows(a, len(b), offsets, counts)):
        expert = () if dense else (index,)
        if out[rows].numel():
            scale = None if b_scale is None else b_scale[expert]
            factor = b_global_scale if dense else of_expert(b_global_scale, index)
            weights = mx_values(b[expert], scale, b_format, factor)
            own_bias = None if bias is None else bias[expert]
            own_acc = None if acc is None else acc[rows]
            out[rows] = product(x[rows], weights, own_bias, activation, own_acc, batch_invariant)
    return out
