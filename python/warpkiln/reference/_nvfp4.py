"""NVFP4: e2m1 codes, an e4m3 scale for each 16 of them, and a float32 factor."""

import torch
from torch import Tensor

from warpkiln.reference._codes import as_blocks, decode, encode

BLOCK = 16
_E4M3 = torch.float8_e4m3fn


def quantize_nvfp4(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The format's publisher defines it by these float32 operations."""
    blocks = as_blocks(x.float(), BLOCK)
    largest = torch.nn.functional.pad(blocks.abs().nan_to_num(0, 0).flatten(), (0, 1)).amax()
    # A tensor as the divisor, since torch multiplies by the reciprocal of a number.
    global_scale = largest / torch.full_like(largest, 6 * 448)
    global_scale = torch.where(global_scale == 0, 1, global_scale)

    amax = blocks.abs().amax(-1, keepdim=True)
    ideal = amax / (6 * global_scale)
    ideal = torch.where(ideal == 0, 1, ideal).clamp(2**-9, 448)
    scale = torch.where(amax.isfinite(), ideal, torch.nan).to(_E4M3)
    step = scale.float() * global_scale
    values = torch.where(step > 0, blocks / step, 0).flatten(-2)
    values = torch.where(values == 0, 0, values).clamp(-6, 6)  # A zero loses its sign.
    return encode(values.double(), "e2m1"), scale.squeeze(-1), global_scale


def dequantize_nvfp4(
    data: Tensor, scale: Tensor, global_scale: Tensor | None, *, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    """`global_scale` is one value, or has leading dimensions of `data`."""
    blocks = as_blocks(decode(data, "e2m1"), BLOCK)
    exact = (blocks * scale.view(_E4M3).double()[..., None]).flatten(-2)
    if global_scale is not None:
        leading = () if global_scale.numel() == 1 else global_scale.shape
        exact *= global_scale.reshape((*leading, *[1] * (exact.dim() - len(leading))))
    return exact if dtype == torch.float64 else exact.float().to(dtype)
