"""`gemm` in bfloat16 beside cuBLAS and cuBLASLt, with weights stored either way."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench import _models
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_DECODE = 16  # The largest M that counts as decoding.


def _trial(m: int, n: int, k: int, trans_b: bool) -> Trial:
    a = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
    first = torch.randn((n, k) if trans_b else (k, n), device="cuda", dtype=torch.bfloat16)
    out = a.new_empty(m, n)

    def through_torch(library: Literal["cublas", "cublaslt"]) -> Call:
        def call(b: Tensor) -> Tensor:
            before = torch.backends.cuda.preferred_blas_library()
            torch.backends.cuda.preferred_blas_library(library)
            try:
                return torch.mm(a, b.T if trans_b else b, out=out)
            finally:
                torch.backends.cuda.preferred_blas_library(before)

        return call

    return Trial(
        ring=[first.clone() for _ in range(ring_length(first.nbytes))],
        expected=wk.reference.gemm(a, first, trans_b=trans_b, out_dtype=torch.float32),
        contestants={
            OURS: lambda: lambda b: wk.gemm(a, b, trans_b=trans_b, out=out),
            "cublas": partial(through_torch, "cublas"),
            "cublas Lt": partial(through_torch, "cublaslt"),
        },
        bytes=a.nbytes + first.nbytes + out.nbytes,
        flops=2 * m * n * k,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    sizes = sorted(shapes) or [
        *_models.sizes(_models.FEW_ROWS, every=2),
        *_models.sizes(_models.MIDDLE_ROWS, every=2),
        *_models.sizes(_models.PREFILL_ROWS, every=4),
    ]
    return [
        Case(
            f"M {f'<= {_DECODE}' if m <= _DECODE else f'> {_DECODE}'}, b is {layout}",
            f"{m}x{n}x{k}",
            partial(_trial, m, n, k, trans_b),
        )
        for layout, trans_b in (("(N, K)", True), ("(K, N)", False))
        for m, n, k in sizes
    ]


SUITE = Suite(_cases, "M,N,K")
