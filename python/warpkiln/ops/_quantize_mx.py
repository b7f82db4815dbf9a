"""Conversions to and from the Microscaling formats."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_float_dtype, require_tensor
from warpkiln.reference._codes import DTYPES
from warpkiln.reference._mx import BLOCK


def _quantize_on_cpu(x: Tensor, data: Tensor, scale: Tensor, format: str) -> None:
    codes, scales = reference.quantize_mx(x, format)
    data.copy_(codes)
    scale.copy_(scales)


def _dequantize_on_cpu(data: Tensor, scale: Tensor | None, out: Tensor, format: str) -> None:
    out.copy_(reference.dequantize_mx(data, scale, format, dtype=out.dtype))


_quantize = define_op(
    "quantize_mx(Tensor x, Tensor(a!) data, Tensor(b!) scale, str format) -> ()",
    _C.quantize_mx,
    _quantize_on_cpu,
    converts_weights=True,
)
_dequantize = define_op(
    "dequantize_mx(Tensor data, Tensor? scale, Tensor(a!) out, str format) -> ()",
    _C.dequantize_mx,
    _dequantize_on_cpu,
)


def values_per_byte(format: str) -> int:
    if not isinstance(format, str) or format not in DTYPES:
        raise ValueError(f"format is {format!r}, expected 'e2m1', 'e4m3' or 'e5m2'")
    return 2 if format == "e2m1" else 1


def quantize_mx(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    """Return the codes of `x`, and an e8m0 scale (as uint8) for every 32 values along K.

    Args:
        x: `(..., K)` in bfloat16, float16 or float32, with K a multiple of 32.
        format: "e4m3" or "e5m2", for `(..., K)` in torch's dtype of that name; or "e2m1", for
            `(..., K/2)` in uint8 with the low nibble first.

    Scales follow the OCP rule, which rounds down. Values round to nearest even and saturate. A NaN
    or an infinity makes its block NaN.
    """
    require_tensor("x", x)
    packing = values_per_byte(format)
    rows, k = x.shape[:-1], x.shape[-1] if x.dim() else 0
    data = x.new_empty((*rows, k // packing), dtype=torch.uint8 if packing > 1 else DTYPES[format])
    scale = x.new_empty((*rows, k // BLOCK), dtype=torch.uint8)
    _quantize(x, data, scale, format)
    return data, scale


def dequantize_mx(
    data: Tensor, scale: Tensor | None, format: str, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    """Return the values of `data` times their scales, rounded once to `dtype`.

    `data` is uint8 or has the format's own dtype. `scale` is `(..., K/32)` in uint8 or
    `float8_e8m0fnu`; None means 1.
    """
    require_tensor("data", data)
    require_float_dtype("dtype", dtype)
    k = values_per_byte(format) * (data.shape[-1] if data.dim() else 0)
    out = data.new_empty((*data.shape[:-1], k), dtype=dtype)
    _dequantize(data, scale, out, format)
    return out
