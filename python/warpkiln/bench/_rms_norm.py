"""`rms_norm` and `rms_norm_fp8` beside FlashInfer, torch, and a plain copy of as many bytes."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

import warpkiln as wk
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_EPS = 1e-6
_SHAPES = [(1, 4096), (64, 4096), (16384, 2048), (16384, 4096), (8192, 7168)]


def _trial(rows: int, cols: int, form: str) -> Trial:
    adds, quantizes = form != "plain", form == "residual, FP8"
    random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    weight, first = 1 + random(cols) / 8, random(2, rows, cols)
    # An item is x and the residual.
    ring = [first.clone().unbind() for _ in range(ring_length(first.nbytes // 2))]
    op = wk.rms_norm_fp8 if quantizes else wk.rms_norm
    moved = rows * cols * (4 + 4 * adds - quantizes)

    def ours(item: Sequence[Tensor]) -> Tensor:
        y = op(item[0], weight, _EPS, residual=item[1] if adds else None)
        return y[0] if isinstance(y, tuple) else y

    def in_torch(item: Sequence[Tensor]) -> Tensor:
        return rms_norm(item[1].add_(item[0]) if adds else item[0], (cols,), weight, _EPS)

    def flashinfer() -> Call:
        from flashinfer.norm import fused_add_rmsnorm, rmsnorm

        def fused(item: Sequence[Tensor]) -> Tensor:
            fused_add_rmsnorm(*item, weight, _EPS, enable_pdl=True)
            return item[0]

        return fused if adds else lambda item: rmsnorm(item[0], weight, _EPS, enable_pdl=True)

    def copy() -> Call:
        target = random(moved // 4)

        def call(item: Sequence[Tensor]) -> Tensor:
            torch.neg(item[0].as_strided(target.shape, (1,)), out=target)
            return expected

        return call

    def reset() -> None:
        for tensor, values in zip(ring[0], first, strict=True):
            tensor.copy_(values)

    expected = in_torch(first.clone().unbind())
    expected = (wk.reference.quantize_fp8(expected)[0] if quantizes else expected).float()
    contestants = {OURS: lambda: ours, "copy": copy}
    if not quantizes:
        contestants |= {"torch": lambda: in_torch, "flashinfer": flashinfer}
    return Trial(ring, expected, contestants, bytes=moved, reset=reset)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case(form, f"{rows}x{cols}", partial(_trial, rows, cols, form))
        for form in ("plain", "residual", "residual, FP8")
        for rows, cols in shapes or _SHAPES
    ]


SUITE = Suite(_cases, "ROWS,COLUMNS")
