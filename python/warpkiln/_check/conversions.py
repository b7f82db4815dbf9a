"""What the descriptions of the quantisers share."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import reference
from warpkiln._check import back_ends, bounds
from warpkiln._check.description import Call, Verifier
from warpkiln._check.draws import FLOATS, Draw
from warpkiln.reference._fp8 import Block

BACK_ENDS = back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED)
BLOCKS: list[Block] = [(1, 128), (1, None), (None, None), (128, 128)]


def examples(option: str, choices: list[Any]) -> list[dict[str, Any]]:
    widths = {torch.bfloat16: 1024, torch.float16: 352, torch.float32: 352}
    return [
        {"m": 133, "k": width, "dtype": dtype, option: choice}
        for choice in choices
        for dtype, width in widths.items()
    ]


def values(draw: Draw, k_multiple: int, least_dims: int = 1) -> Tensor:
    """Something to quantise."""
    rows, k = draw.size("m", 1500), draw.size("k", 3000, k_multiple)
    shape, dtype = (*draw.leading(rows), k), draw.option("dtype", FLOATS)
    shape = (1,) * (least_dims - len(shape)) + shape
    if draw.flag("noise", 0.1):
        return draw.noise(shape, dtype).nan_to_num(0)
    x = draw.uneven(*shape)
    if draw.flag("extreme_rows", 0.5):
        lowest, highest = (-26, 12) if dtype == torch.float16 else (-150, 120)
        x *= draw.powers_of_two((*shape[:-1], 1), lowest, highest)
    if draw.flag("zero_blocks", 0.2):
        x[..., :128] = 0
    return x.to(dtype)


def fp8_blocks(draw: Draw) -> tuple[Tensor, Block, Tensor, Tensor]:
    """Values, a shape of block, and their codes and scales."""
    block = draw.option("block", BLOCKS)
    x = values(draw, draw.choice([1, 16]), 2 if block[0] == 128 else 1)
    return x, block, *reference.quantize_fp8(x, block)


def identical_to(**expected: Tensor) -> Verifier:
    def verify(after: Call) -> None:
        for name, want in expected.items():
            bounds.assert_identical(after[name], want)

    return verify
