"""The OCP Microscaling formats."""

import torch
from torch import Tensor

from warpkiln.reference._groups import group_rows
from warpkiln.reference._product import default_dtype, product, result_columns

BLOCK = 32
DTYPES = {"e2m1": torch.float4_e2m1fn_x2, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}

# Mantissa bits, the exponents of the lowest and highest normal binade, and the largest value.
_LIMITS = {"e2m1": (1, 0, 2, 6), "e4m3": (3, -6, 8, 448), "e5m2": (2, -14, 15, 57344)}
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def format_of(data: Tensor, given: str | None) -> str | None:
    """`given`, or else the format that the dtype implies, if it implies one."""
    return given or next((name for name, dtype in DTYPES.items() if dtype == data.dtype), None)


def _power_of_two(exponent: Tensor) -> Tensor:
    return ((exponent.long() + 1023) << 52).view(torch.float64)


def _floor_log2(x: Tensor) -> Tensor:
    return (x.abs().view(torch.int64) >> 52) - 1023


def _blocks(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:-1], x.shape[-1] // BLOCK, BLOCK)


def quantize_mx(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    mantissa, lowest, highest, largest = _LIMITS[format]
    blocks = _blocks(x.double())
    amax = blocks.abs().amax(-1, keepdim=True)
    exponent = (_floor_log2(amax) - highest).clamp(-127, 127)
    values = torch.where(amax.isfinite(), blocks / _power_of_two(exponent), 0).flatten(-2)
    scale = torch.where(amax.isfinite(), exponent + 127, 255).squeeze(-1).to(torch.uint8)

    step = _power_of_two(_floor_log2(values).clamp(min=lowest) - mantissa)
    values = ((values / step).round() * step).clamp(-largest, largest)
    if format != "e2m1":
        return values.float().to(DTYPES[format]), scale
    magnitudes = torch.bucketize(values.abs().contiguous(), values.new_tensor(_E2M1))
    codes = (magnitudes + 8 * values.signbit()).to(torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scale


def dequantize_mx(
    data: Tensor, scale: Tensor | None, format: str, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    if format == "e2m1":
        data = data.view(torch.uint8)
        codes = torch.stack([data & 15, data >> 4], -1).flatten(-2)
        magnitudes = torch.tensor(_E2M1, dtype=torch.float64, device=data.device)
        values = torch.cat([magnitudes, -magnitudes])[codes.int()]
    else:
        values = data.view(DTYPES[format]).double()
    if scale is not None:
        code = scale.view(torch.uint8).long()
        factor = torch.where(code == 255, torch.nan, _power_of_two(code - 127))
        values = (_blocks(values) * factor[..., None]).flatten(-2)
    return values.to(dtype)


def _values(data: Tensor, scale: Tensor | None, format: str | None) -> Tensor:
    format = format_of(data, format)
    return dequantize_mx(data, scale, format, dtype=torch.float64) if format else data.double()


def mx_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    *,
    a_format: str | None = None,
    b_format: str | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    x = _values(a, a_scale, a_format)
    if out is None:
        shape = (*x.shape[:-1], result_columns(b.shape[-2], activation))
        out = x.new_zeros(shape, dtype=out_dtype or default_dtype(a))

    dense = offsets is None and counts is None
    for index, rows in enumerate([()] if dense else group_rows(a, offsets, counts)):
        expert = () if dense else (index,)
        if out[rows].numel():
            weights = _values(b[expert], None if b_scale is None else b_scale[expert], b_format)
            own_bias = None if bias is None else bias[expert]
            own_acc = None if acc is None else acc[rows]
            out[rows] = product(x[rows], weights, own_bias, activation, own_acc, batch_invariant)
    return out
