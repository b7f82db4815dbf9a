"""`quantize_fp8` beside a plain copy of as many bytes, so the ratio is a share of its bandwidth."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench._suite import OURS, Case, Suite, Trial, ring_length


def _trial(rows: int, cols: int, block: tuple[int, int]) -> Trial:
    count = rows * cols
    ring = [
        torch.randn(rows, cols, device="cuda", dtype=torch.bfloat16)
        for _ in range(ring_length(2 * count))
    ]
    expected = wk.reference.quantize_fp8(ring[0], block)[0].float()
    # Quantising reads two bytes an element and writes one. So does copying three quarters of x.
    copied = torch.empty(count * 3 // 4, device="cuda", dtype=torch.bfloat16)

    def copy(x: Tensor) -> Tensor:
        torch.neg(x.view(-1)[: len(copied)], out=copied)
        return expected

    contestants = {OURS: lambda: lambda x: wk.quantize_fp8(x, block)[0], "copy": lambda: copy}
    return Trial(ring, expected, contestants, bytes=3 * count)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case(f"{block[0]} x 128 blocks", f"{rows}x{cols}", partial(_trial, rows, cols, block))
        for block in ((1, 128), (128, 128))
        for rows, cols in shapes or [(4096, 7168), (16384, 16384)]
    ]


SUITE = Suite(_cases, "ROWS,COLUMNS")
