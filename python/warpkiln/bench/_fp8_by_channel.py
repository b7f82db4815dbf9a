"""`fp8_gemm` with a scale for each token and each channel, beside cuBLAS and vLLM's CUTLASS."""

from collections.abc import Sequence
from functools import partial

import torch

import warpkiln as wk
from warpkiln.bench import _models
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length


def _trial(m: int, n: int, k: int) -> Trial:
    (a, a_scale), (weight, b_scale) = (
        wk.quantize_fp8(torch.randn(rows, k, device="cuda", dtype=torch.bfloat16), (1, None))
        for rows in (m, n)
    )
    out = torch.empty(m, n, device="cuda", dtype=torch.bfloat16)

    def ours(constant: bool = False) -> Call:
        return lambda b: wk.fp8_gemm(a, b, a_scale, b_scale, out=out, constant_weights=constant)

    def cublas(fast: bool = False) -> Call:
        return lambda b: torch._scaled_mm(
            a, b.T, a_scale, b_scale.T, out_dtype=out.dtype, use_fast_accum=fast
        )

    def vllm() -> Call:
        from vllm._custom_ops import cutlass_scaled_mm

        return lambda b: cutlass_scaled_mm(a, b.T, a_scale, b_scale, out.dtype)

    return Trial(
        ring=[weight.clone() for _ in range(ring_length(n * k))],
        expected=(a.bfloat16() @ weight.bfloat16().T) * a_scale * b_scale.T,
        contestants={
            OURS: ours,
            f"{OURS} constant_weights": partial(ours, True),
            "cublas": cublas,
            "cublas with fast accumulation": partial(cublas, True),
            "vllm cutlass": vllm,
        },
        bytes=n * k + m * k + 2 * m * n,
        flops=2 * m * n * k,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return _models.few_and_more(shapes, _trial, every=4)


SUITE = Suite(_cases, "M,N,K")
