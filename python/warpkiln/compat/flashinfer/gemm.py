"""In place of `flashinfer.gemm`."""

import torch
from torch import Tensor

from warpkiln.compat._options import accept_hint
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import BLOCK

__all__ = ["fp8_blockscale_gemm_sm90"]


def _logical_scale(scale: Tensor, m: int, k: int) -> Tensor:
    """FlashInfer reads the memory as (K/128, M rounded up to 4), whatever the shape says."""
    require_tensor("input_scale", scale)
    blocks, rows = -(-k // BLOCK), m + -m % 4
    if scale.dim() == 1 and len(scale) >= blocks * rows:
        return scale[: blocks * rows].view(blocks, rows).T[:m]
    if scale.shape == (blocks, rows) and (scale.stride(1) == 1 or m == 0):
        return scale.T[:m]
    if scale.shape == (blocks, m) and scale.stride() == (rows, 1):
        return scale.T
    if scale.shape in ((m, blocks), (rows, blocks)) and (scale.stride(0) == 1 or m <= 1):
        return scale[:m]
    # Taking row-major scales as they are meant would go wrong just when the tensor is square.
    raise ValueError(
        f"input_scale has shape {tuple(scale.shape)} and strides {scale.stride()}, expected"
        f" row-major ({blocks}, {rows}) or column-major ({m}, {blocks}), which is what FlashInfer"
        " reads; warpkiln.fp8_gemm takes any strides"
    )


def fp8_blockscale_gemm_sm90(
    input: Tensor,
    weight: Tensor,
    input_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """`warpkiln.fp8_gemm`, with `input_scale` in the memory order that FlashInfer reads."""
    accept_hint("backend", backend, "auto", "specialized", "deepgemm")
    require_tensor("input", input)
    if input.dim() != 2:
        raise ValueError(f"input has shape {tuple(input.shape)}, expected (M, K)")
    if input_scale is not None:
        input_scale = _logical_scale(input_scale, *input.shape)
    return fp8_gemm(input, weight, input_scale, weight_scale, out=out, out_dtype=out_dtype)
