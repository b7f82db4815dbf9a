"""Conversions to and from FP8."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_float_dtype, require_tensor
from warpkiln.reference._fp8 import Block

BLOCK = 128
# By the number that the registered ops know them by.
_BLOCKS = {1: (1, BLOCK), BLOCK: (BLOCK, BLOCK), 0: (1, None), -1: (None, None)}


def _quantize_on_cpu(x: Tensor, q: Tensor, scale: Tensor, block_rows: int, pow2: bool) -> None:
    values, scales = reference.quantize_fp8(x, _BLOCKS[block_rows], pow2_scales=pow2)
    q.copy_(values)
    scale.copy_(scales)


def _dequantize_on_cpu(q: Tensor, scale: Tensor, out: Tensor, block_rows: int) -> None:
    out.copy_(reference.dequantize_fp8(q, scale, _BLOCKS[block_rows], dtype=out.dtype))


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


def block_rows_of(block: Block) -> int:
    for block_rows, known in _BLOCKS.items():
        if isinstance(block, (tuple, list)) and tuple(block) == known:
            return block_rows
    raise ValueError(
        f"block is {block!r}, expected (1, 128), (128, 128), (1, None) or (None, None)"
    )


def _scale_shape(shape: torch.Size, block_rows: int) -> tuple[int, ...]:
    if block_rows <= 0:
        return () if block_rows else (*shape[:-1], 1)
    blocked = 1 if block_rows == 1 else 2
    return (*shape[:-blocked], *[(size + BLOCK - 1) // BLOCK for size in shape[-blocked:]])


def quantize_fp8(
    x: Tensor, block: Block = (1, 128), *, pow2_scales: bool = False
) -> tuple[Tensor, Tensor]:
    """Return e4m3 values `q` and float32 scales, one for each block, with `x ≈ q * scale`.

    Args:
        x: `(..., K)` in bfloat16, float16 or float32.
        block: `(1, 128)` for activations, or `(128, 128)` over the last two dimensions for weights.
            `(1, None)` gives a scale for each row, `(..., 1)`. `(None, None)` gives one for the
            whole tensor, with no dimensions.
        pow2_scales: Round each scale up to a power of two.

    A scale is `amax / 448`, or 1 for a block of zeros. A NaN or an infinity makes its block NaN.
    """
    require_tensor("x", x)
    block_rows = block_rows_of(block)
    q = x.new_empty(x.shape, dtype=torch.float8_e4m3fn)
    scale = x.new_empty(_scale_shape(x.shape, block_rows), dtype=torch.float32)
    _quantize(x, q, scale, block_rows, pow2_scales)
    return q, scale


def dequantize_fp8(
    q: Tensor,
    scale: Tensor,
    block: Block = (1, 128),
    *,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """Return `q * scale`, computed in float32 and rounded to `dtype`.

    `scale` is float32, bfloat16 or e8m0, and shaped as `quantize_fp8` returns it for `block`.
    """
    require_tensor("q", q)
    require_float_dtype("dtype", dtype)
    out = q.new_empty(q.shape, dtype=dtype)
    _dequantize(q, scale, out, block_rows_of(block))
    return out
