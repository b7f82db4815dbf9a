"""Block-scaled FP8."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from warpkiln.reference._groups import group_rows
from warpkiln.reference._product import default_dtype, product, result_columns

_E4M3 = torch.float8_e4m3fn
_E4M3_MAX = 448


def _block_amax(x: Tensor, block: Sequence[int]) -> Tensor:
    amax = x.abs()
    for dim, size in ((-2, block[0]), (-1, block[1])):
        if size > 1:
            along = amax.movedim(dim, -1)
            along = pad(along, (0, -along.shape[-1] % size))
            amax = along.unflatten(-1, (along.shape[-1] // size, size)).amax(-1).movedim(-1, dim)
    return amax


def _per_element(scale: Tensor, block: Sequence[int], shape: torch.Size) -> Tensor:
    scale = scale.repeat_interleave(block[1], -1)[..., : shape[-1]]
    if block[0] > 1:
        scale = scale.repeat_interleave(block[0], -2)[..., : shape[-2], :]
    return scale


def quantize_fp8(
    x: Tensor, block: Sequence[int] = (1, 128), *, pow2_scales: bool = False
) -> tuple[Tensor, Tensor]:
    """The format is defined by float32 quotients; float64 ones round to the same values."""
    x = x.double()
    amax = _block_amax(x, block)
    # A tensor as the divisor, since torch multiplies by the reciprocal of a number.
    scale = (amax / torch.full_like(amax, _E4M3_MAX)).float().double()
    scale = torch.where(scale == 0, 1, scale)
    if pow2_scales:
        fraction, _ = torch.frexp(scale)
        scale = torch.where(fraction == 0.5, scale, scale / fraction)
    scale = torch.where(amax.isfinite(), scale, torch.nan)
    q = (x / _per_element(scale, block, x.shape)).float().clamp(-_E4M3_MAX, _E4M3_MAX)
    return q.to(_E4M3), scale.float()


def dequantize_fp8(
    q: Tensor,
    scale: Tensor,
    block: Sequence[int] = (1, 128),
    *,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    exact = q.double().mul_(_per_element(scale.double(), block, q.shape))
    return exact if dtype == torch.float64 else exact.float().to(dtype)


def fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    out_dtype = out_dtype or default_dtype(a)
    if a_scale is None:
        a, a_scale = quantize_fp8(a)
    if b_scale is None:
        b, b_scale = quantize_fp8(b, (128, 128))
    b_block = (1, 128) if len(b_scale) == len(b) else (128, 128)
    a = dequantize_fp8(a, a_scale, dtype=torch.float64)
    b = dequantize_fp8(b, b_scale, b_block, dtype=torch.float64)
    return product(a, b, bias, activation, acc, batch_invariant).to(out_dtype)


def fp8_grouped_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    if out is None:
        out_dtype = out_dtype or default_dtype(a)
        out = a.new_zeros(*a.shape[:-1], result_columns(b.shape[1], activation), dtype=out_dtype)
    for expert, rows in enumerate(group_rows(a, offsets, counts)):
        if len(a[rows]):
            out[rows] = fp8_gemm(
                a[rows],
                b[expert],
                None if a_scale is None else a_scale[rows],
                b_scale[expert],
                bias=None if bias is None else bias[expert],
                activation=activation,
                acc=None if acc is None else acc[rows],
                out_dtype=out.dtype,
                batch_invariant=batch_invariant,
            )
    return out
