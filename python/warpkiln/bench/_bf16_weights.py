"""Each product beside cuBLAS on bfloat16 weights, the one peer that every GPU has."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import _C
from warpkiln._usage import UsageError
from warpkiln.bench import _models
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_DECODE = 16  # The largest M that counts as decoding.


class _Product(NamedTuple):
    a: Tensor  # The values that it multiplies, in bfloat16.
    b: Tensor
    weights: tuple[Tensor, ...]  # As the op takes them.
    run: Callable[..., Tensor]  # From those, and `kernel`.
    plans: list[tuple[str, float]]


def _fp8(x: Tensor, weight: Tensor, out: Tensor) -> _Product:
    (a, a_scale), (b, b_scale) = wk.quantize_fp8(x), wk.quantize_fp8(weight, (128, 128))
    return _Product(
        wk.dequantize_fp8(a, a_scale),
        wk.dequantize_fp8(b, b_scale, (128, 128)),
        (b, b_scale),
        lambda b, scale, kernel: wk.fp8_gemm(a, b, a_scale, scale, out=out, kernel=kernel),
        _C.fp8_gemm_plans(_device(), a, b, a_scale, b_scale, None, out),
    )


def _mxfp4(x: Tensor, weight: Tensor, out: Tensor) -> _Product:
    b, b_scale = wk.quantize_mx(weight, "e2m1")
    return _Product(
        x,
        wk.dequantize_mx(b, b_scale, "e2m1"),
        (b, b_scale),
        lambda b, s, kernel: wk.mx_gemm(x, b, None, s, b_format="e2m1", out=out, kernel=kernel),
        _C.mx_gemm_plans(_device(), x, b, None, b_scale, None, "e2m1", *[None] * 4, out, None),
    )


def _bf16(x: Tensor, weight: Tensor, out: Tensor) -> _Product:
    return _Product(
        x,
        weight,
        (weight,),
        lambda b, kernel: wk.gemm(x, b, trans_b=True, out=out, kernel=kernel),
        _C.gemm_plans(_device(), x, weight, True, None, out),
    )


def _device() -> _C.DeviceFacts:
    return _C.device_facts(torch.cuda.current_device())


def _trial(make: Callable[[Tensor, Tensor, Tensor], _Product], m: int, n: int, k: int) -> Trial:
    x, weight = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    out = x.new_empty(m, n)
    product = make(x, weight, out)
    weight_bytes = sum(tensor.nbytes for tensor in product.weights)
    ring = range(ring_length(weight_bytes))

    def ours(kernel: str | None = None) -> Call:
        copies = [[tensor.clone() for tensor in product.weights] for _ in ring]
        return lambda i: product.run(*copies[i], kernel)

    def restricted(prefix: str) -> Call:
        costs = {label: us for label, us in product.plans if label.startswith(prefix)}
        if not costs:
            raise UsageError(f"--kernel is {prefix!r}, but no such kernel serves {m}x{n}x{k} here")
        return ours(min(costs, key=costs.__getitem__))

    def cublas() -> Call:
        copies = [product.b.clone() for _ in ring]
        return lambda i: torch.mm(product.a, copies[i].T, out=out)

    return Trial(
        ring=ring,
        expected=(product.a @ product.b.T).float(),
        contestants={OURS: ours, "cublas on bf16": cublas},
        bytes=weight_bytes + x.nbytes + out.nbytes,
        flops=2 * m * n * k,
        restricted=restricted,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    sizes = sorted(shapes) or [
        *_models.sizes((1, _DECODE, 4), every=2),
        *_models.sizes((4096,), every=4),
    ]
    return [
        Case(
            f"{name}, M {f'<= {_DECODE}' if m <= _DECODE else f'= {m}'}",
            f"{m}x{n}x{k}",
            partial(_trial, make, m, n, k),
        )
        for name, make in (("FP8", _fp8), ("MXFP4", _mxfp4), ("bf16", _bf16))
        for m, n, k in sizes
        if make is not _mxfp4 or k % 32 == 0
    ]


SUITE = Suite(_cases, "M,N,K")
