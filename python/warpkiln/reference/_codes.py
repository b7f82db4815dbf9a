"""The element formats that the Microscaling formats and NVFP4 share."""

import torch
from torch import Tensor

DTYPES = {"e2m1": torch.float4_e2m1fn_x2, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}

# Mantissa bits, the exponents of the lowest and highest normal binade, and the largest value.
LIMITS = {"e2m1": (1, 0, 2, 6), "e4m3": (3, -6, 8, 448), "e5m2": (2, -14, 15, 57344)}
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def power_of_two(exponent: Tensor) -> Tensor:
    return ((exponent.long() + 1023) << 52).view(torch.float64)


def floor_log2(x: Tensor) -> Tensor:
    return (x.abs().view(torch.int64) >> 52) - 1023


def as_blocks(x: Tensor, size: int) -> Tensor:
    return x.reshape(*x.shape[:-1], x.shape[-1] // size, size)


def encode(values: Tensor, format: str) -> Tensor:
    """Finite float64 values round to nearest even, and saturate."""
    mantissa, lowest, _, largest = LIMITS[format]
    step = power_of_two(floor_log2(values).clamp(min=lowest) - mantissa)
    values = ((values / step).round() * step).clamp(-largest, largest)
    if format != "e2m1":
        return values.float().to(DTYPES[format])
    magnitudes = torch.bucketize(values.abs().contiguous(), values.new_tensor(_E2M1))
    codes = (magnitudes + 8 * values.signbit()).to(torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4


def decode(data: Tensor, format: str) -> Tensor:
    """The values in float64."""
    if format != "e2m1":
        return data.view(DTYPES[format]).double()
    data = data.view(torch.uint8)
    codes = torch.stack([data & 15, data >> 4], -1).flatten(-2)
    magnitudes = torch.tensor(_E2M1, dtype=torch.float64, device=data.device)
    return torch.cat([magnitudes, -magnitudes])[codes.int()]
