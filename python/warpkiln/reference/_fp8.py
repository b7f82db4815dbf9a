"""FP8 with a scale for each block, for each row, or for a whole tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from warpkiln.reference._groups import group_rows, of_expert, padding_rows
from warpkiln.reference._product import default_dtype, product, result_columns

_E4M3 = torch.float8_e4m3fn
_E4M3_MAX = 448
_FEW_ROWS = 64

# Rows and columns. None stands for all of them.
Block = Sequence[int | None]


def _block_amax(x: Tensor, block: Block) -> Tensor:
    amax = x.abs()
    if block[0] is None:
        return pad(amax.flatten(), (0, 1)).amax()
    if block[1] is None:
        return pad(amax, (0, 1)).amax(-1, keepdim=True)
    for dim, size in ((-2, block[0]), (-1, block[1])):
        if size > 1:
            along = amax.movedim(dim, -1)
            along = pad(along, (0, -along.shape[-1] % size))
            amax = along.unflatten(-1, (along.shape[-1] // size, size)).amax(-1).movedim(-1, dim)
    return amax


def _per_element(scale: Tensor, block: Block, shape: torch.Size) -> Tensor:
    if block[0] is None:
        return scale.reshape(())
    if block[1] is None:
        return scale
    scale = scale.repeat_interleave(block[1], -1)[..., : shape[-1]]
    if block[0] > 1:
        scale = scale.repeat_interleave(block[0], -2)[..., : shape[-2], :]
    return scale


def _codes(x: Tensor, scale: Tensor) -> Tensor:
    return (x.double() / scale.double()).float().clamp(-_E4M3_MAX, _E4M3_MAX).to(_E4M3)


def quantize_fp8(
    x: Tensor, block: Block = (1, 128), *, pow2_scales: bool = False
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
    return _codes(x, _per_element(scale, block, x.shape)), scale.float()


def dequantize_fp8(
    q: Tensor,
    scale: Tensor,
    block: Block = (1, 128),
    *,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    exact = q.double().mul_(_per_element(scale.double(), block, q.shape))
    return exact if dtype == torch.float64 else exact.float().to(dtype)


def spans_k(values: Tensor, scale: Tensor | None) -> bool:
    """Whether rows of several blocks have just one scale each."""
    return scale is not None and values.shape[-1] > 128 and scale.shape[-1:] in ((), (1,))


def fp8_values(codes: Tensor, scale: Tensor | None) -> Tensor:
    """Activations or a matrix of weights, in float64. The shape of `scale` tells its blocks."""
    assert scale is not None
    block: Block = (1, None) if spans_k(codes, scale) else (1, 128)
    if scale.numel() == 1:
        block = (None, None)
    elif scale.shape[:-1] != codes.shape[:-1]:
        block = (128, 128)
    if not codes.numel():
        return codes.double()
    return dequantize_fp8(codes, scale, block, dtype=torch.float64)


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
        by_row = spans_k(b, b_scale) and a.shape[:-1].numel() > _FEW_ROWS and not batch_invariant
        a, a_scale = quantize_fp8(a, (1, None if by_row else 128))
    elif a.dtype in (torch.bfloat16, torch.float16):
        a = _codes(a, a_scale)
    if b_scale is None:
        b, b_scale = quantize_fp8(b, (128, 128))
    a, b = fp8_values(a, a_scale), fp8_values(b, b_scale)
    return product(a, b, bias, activation, acc, batch_invariant).to(out_dtype)


def fp8_grouped_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    row_experts: Tensor | None = None,
    alignment: int = 1,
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
    if a_scale is not None and a_scale.itemsize == 1:  # So that a mask can pick rows of e8m0.
        a_scale = a_scale.float()
    for expert, rows in enumerate(group_rows(a, len(b), offsets, counts, row_experts, alignment)):
        if len(a[rows]):
            if a_scale is None:
                own, own_scale = quantize_fp8(a[rows])
            else:
                own, own_scale = a[rows], a_scale if a_scale.numel() == 1 else a_scale[rows]
            out[rows] = fp8_gemm(
                own,
                b[expert],
                own_scale,
                of_expert(b_scale, expert),
                bias=None if bias is None else bias[expert],
                activation=activation,
                acc=None if acc is None else acc[rows],
                out_dtype=out.dtype,
                batch_invariant=batch_invariant,
            )
    if row_experts is not None or alignment > 1:
        out.masked_fill_(padding_rows(a, len(b), offsets, row_experts, alignment)[:, None], 0)
    return out
