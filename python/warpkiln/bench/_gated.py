"""A gated FP8 product beside DeepGEMM followed by one fused kernel for the activation."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from torch import Tensor

import warpkiln as wk
from warpkiln.bench._fp8_gemm import Contestants
from warpkiln.bench._models import MODELS
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length
from warpkiln.reference._product import activate


@cache
def _silu_kernel() -> Any:
    global tl  # Where Triton looks for it.
    import triton
    import triton.language as tl

    # Triton compiles annotations too, and knows none for a tensor.
    def silu_and_multiply(  # type: ignore[no-untyped-def]
        y,
        out,
        inner,
        width: tl.constexpr,  # type: ignore[name-defined]
    ):
        row, cols = tl.program_id(1).to(tl.int64), tl.program_id(0) * width + tl.arange(0, width)
        gate = tl.load(y + 2 * row * inner + cols, cols < inner).to(tl.float32)
        up = tl.load(y + (2 * row + 1) * inner + cols, cols < inner).to(tl.float32)
        tl.store(out + row * inner + cols, gate * tl.sigmoid(gate) * up, cols < inner)

    return triton.jit(silu_and_multiply)


def _trial(m: int, n: int, k: int) -> Trial:
    field = Contestants(m, n, k)
    out = field.out.new_empty(m, n // 2)

    def ours(b: Tensor) -> Tensor:
        return wk.fp8_gemm(field.a, b, field.a_scale, field.b_scale, activation="silu", out=out)

    def deepgemm(width: int) -> Call:
        product, kernel = field.deepgemm(False), _silu_kernel()[-(-n // 2 // width), m]

        def call(b: Tensor) -> Tensor:
            kernel(product(b), out, n // 2, width)
            return out

        return call

    return Trial(
        ring=[field.b.clone() for _ in range(ring_length(n * k))],
        expected=activate(field.expected(), "silu"),
        contestants={
            OURS: lambda: ours,
            **{f"deepgemm + Triton {width}": partial(deepgemm, width) for width in (1024, 2048)},
        },
        bytes=n * k + m * k + m * n,
        flops=2 * m * n * k,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    sizes = sorted(shapes) or [(4096, *model.gate_up) for model in MODELS.values()]
    return [Case(f"M = {m}", f"{m}x{n}x{k}", partial(_trial, m, n, k)) for m, n, k in sizes]


SUITE = Suite(_cases, "M,N,K")
