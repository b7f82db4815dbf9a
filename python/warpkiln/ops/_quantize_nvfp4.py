"""Conversions to and from NVFP4."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_float_dtype, require_tensor
from warpkiln.reference._nvfp4 import BLOCK


def _quantize_on_cpu(x: Tensor, *outputs: Tensor) -> None:
    for out, result in zip(outputs, reference.quantize_nvfp4(x), strict=True):
        out.view(result.dtype).copy_(result)


def _dequantize_on_cpu(data: Tensor, scale: Tensor, factor: Tensor | None, out: Tensor) -> None:
    out.copy_(reference.dequantize_nvfp4(data, scale, factor, dtype=out.dtype))


_quantize = define_op(
    "quantize_nvfp4(Tensor x, Tensor(a!) data, Tensor(b!) scale, Tensor(c!) global_scale) -> ()",
    _C.quantize_nvfp4,
    _quantize_on_cpu,
    converts_weights=True,
)
_dequantize = define_op(
    "dequantize_nvfp4(Tensor data, Tensor scale, Tensor? global_scale, Tensor(a!) out) -> ()",
    _C.dequantize_nvfp4,
    _dequantize_on_cpu,
)


def quantize_nvfp4(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `data`, `scale` and `global_scale`, with `x ≈ code * scale * global_scale`.

    `x` is `(..., K)` in bfloat16, float16 or float32, with K a multiple of 16. `data` is
    `(..., K/2)` in uint8, with two e2m1 codes a byte and the low nibble first. `scale` is
    `(..., K/16)` in `float8_e4m3fn`, and `global_scale` is one float32 with no dimensions.

    A NaN or an infinity makes its own block NaN, and does not change the others.
    """
    require_tensor("x", x)
    rows, k = x.shape[:-1], x.shape[-1] if x.dim() else 0
    data = x.new_empty((*rows, k // 2), dtype=torch.uint8)
    scale = x.new_empty((*rows, k // BLOCK), dtype=torch.float8_e4m3fn)
    global_scale = x.new_empty((), dtype=torch.float32)
    _quantize(x, data, scale, global_scale)
    return data, scale, global_scale


def dequantize_nvfp4(
    data: Tensor, scale: Tensor, global_scale: Tensor | None, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    """Return `code * scale * global_scale`, computed in float32 and rounded to `dtype`.

    `data` may also be `float4_e2m1fn_x2`, and `scale` uint8. `global_scale` is one float32; None
    means 1.
    """
    require_tensor("data", data)
    require_float_dtype("dtype", dtype)
    out = data.new_empty((*data.shape[:-1], 2 * data.shape[-1] if data.dim() else 0), dtype=dtype)
    _dequantize(data, scale, global_scale, out)
    return out
