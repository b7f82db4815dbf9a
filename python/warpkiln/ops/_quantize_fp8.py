"""Conversions to and from block-scaled FP8."""

from collections.abc import Sequence

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_float_dtype, require_tensor

BLOCK = 128


def _quantize_on_cpu(x: Tensor, q: Tensor, scale: Tensor, block_rows: int, pow2: bool) -> None:
    values, scales = reference.quantize_fp8(x, (block_rows, BLOCK), pow2_scales=pow2)
    q.copy_(values)
    scale.copy_(scales)


def _dequantize_on_cpu(q: Tensor, scale: Tensor, out: Tensor, block_rows: int) -> None:
    out.copy_(reference.dequantize_fp8(q, scale, (block_rows, BLOCK), dtype=out.dtype))


_quantize = define_op(
    "quantize_fp8(Tensor x, Tensor(a!) q, Tensor(b!) scale, int block_rows, bool pow2) -> ()",
    _C.quantize_fp8,
    _quantize_on_cpu,
    converts_weights=True,
)
_dequantize = define_op(
    "dequantize_fp8(Tensor q, Tensor scale, Tensor(a!) out, int block_rows) -> ()",
    _C.dequantize_fp8,
    _dequantize_on_cpu,
)


def _block_rows(block: Sequence[int]) -> int:
    if not isinstance(block, (tuple, list)) or tuple(block) not in ((1, BLOCK), (BLOCK, BLOCK)):
        raise ValueError(f"block is {block!r}, expected (1, 128) or (128, 128)")
    return 1 if block[0] == 1 else BLOCK


def quantize_fp8(
    x: Tensor, block: Sequence[int] = (1, 128), *, pow2_scales: bool = False
) -> tuple[Tensor, Tensor]:
    """Return e4m3 values `q` and float32 scales, one for each block, with `x ≈ q * scale`.

    Args:
        x: `(..., K)` in bfloat16, float16 or float32.
        block: `(1, 128)` for activations, or `(128, 128)` over the last two dimensions for weights.
        pow2_scales: Round each scale up to a power of two.

    A scale is `amax / 448`, or 1 for a block of zeros. A NaN or an infinity makes its block NaN.
    """
    require_tensor("x", x)
    block_rows = _block_rows(block)
    blocked = 1 if block_rows == 1 else 2
    grid = [(size + BLOCK - 1) // BLOCK for size in x.shape[-blocked:]]
    q = x.new_empty(x.shape, dtype=torch.float8_e4m3fn)
    scale = x.new_empty((*x.shape[:-blocked], *grid), dtype=torch.float32)
    _quantize(x, q, scale, block_rows, pow2_scales)
    return q, scale


def dequantize_fp8(
    q: Tensor,
    scale: Tensor,
    block: Sequence[int] = (1, 128),
    *,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """Return `q * scale`, computed in float32 and rounded to `dtype`.

    `scale` is float32, bfloat16 or e8m0, and shaped as `quantize_fp8` returns it for `block`.
    """
    require_tensor("q", q)
    require_float_dtype("dtype", dtype)
    out = q.new_empty(q.shape, dtype=dtype)
    _dequantize(q, scale, out, _block_rows(block))
    return out
