"""How the state update stores float64 values in each dtype of state."""

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF


def _absorb(key: Tensor | int, index: Tensor | int) -> Tensor:
    """One step of the hash that the noise comes from, on 32-bit words held in int64."""
    word = torch.as_tensor(key + (index + 1) * 0x9E3779B9 & _WORD)
    word = (word ^ word >> 16) * 0x85EBCA6B & _WORD
    word = (word ^ word >> 13) * 0xC2B2AE35 & _WORD
    return word ^ word >> 16


def round_stochastically(values: Tensor, dtype: torch.dtype, seed: int, slot: int) -> Tensor:
    """Round one slot's `(..., dstate)` values away from zero with the chance of their fraction."""
    row = torch.arange(values.shape[:-1].numel(), device=values.device).view(*values.shape[:-1], 1)
    column = torch.arange(values.shape[-1], device=values.device)
    key = int(_absorb(_absorb(_absorb(0, seed & _WORD), seed >> 32 & _WORD), slot))
    bits = _absorb(_absorb(key, row), column // 2) >> column % 2 * 16

    info = torch.finfo(dtype)
    levels = round(info.eps / torch.finfo(torch.float32).eps)
    magnitude = values.float().double().abs()
    exponent = torch.frexp(magnitude.clamp(info.tiny, info.max)).exponent
    spacing = torch.exp2(exponent.double() - 1) * info.eps
    rounded = (magnitude / spacing + bits % levels / levels).floor() * spacing
    return rounded.copysign(values).to(dtype)


def quantize_int16(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return int16 values and a float32 scale for each row, which puts its largest at 32767."""
    largest = torch.nn.functional.pad(values.abs(), (0, 1)).amax(-1)
    scale = (largest / 32767).float().clamp(min=torch.finfo(torch.float32).tiny)
    scale = scale.masked_fill(largest == 0, 1)
    return (values / scale[..., None]).nan_to_num(0).round().to(torch.int16), scale
